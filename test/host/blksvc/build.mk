$(call fuzzed_test,blksvc,test/host/blksvc/rig.cpp \
    $(filter-out %/main.cpp,$(wildcard services/blksvc/*.cpp)),\
    $(filter-out %/rig.cpp,$(wildcard test/host/blksvc/*.cpp)),blksvc gpt)
