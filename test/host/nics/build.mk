$(call fuzzed_test,nics,$(patsubst %,test/host/nics/%.cpp,e1000 ixgbe virtio) test/82599/model.cpp \
    $(filter-out %/main.cpp,$(wildcard $(patsubst %,drivers/%/*.cpp,e1000 ixgbe virtio-net))),\
    test/host/nics/common.cpp,nic_drivers)
