$(call fuzzed_test,console,$(filter-out %/main.cpp,$(wildcard services/console/*.cpp)),\
    $(wildcard test/host/console/*.cpp),console)
