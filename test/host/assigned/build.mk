assigned_rig := test/host/assigned/rig.cpp test/host/trust/mappings.cpp \
    $(wildcard vmm/assigned/*.cpp vmm/devices/*.cpp vmm/pci/*.cpp)

$(call host_test,assigned,test/host/assigned/function_test.cpp $(assigned_rig))
$(call fuzz_test,assigned,test/fuzz/assigned.cpp $(assigned_rig))

test-fuzz-assigned: FUZZ_RUNS = 1000
