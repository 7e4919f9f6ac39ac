$(call fuzzed_test,assigned,test/host/assigned/rig.cpp test/host/trust/mappings.cpp \
    $(wildcard vmm/assigned/*.cpp vmm/devices/*.cpp vmm/pci/*.cpp),\
    test/host/assigned/function_test.cpp,assigned)
