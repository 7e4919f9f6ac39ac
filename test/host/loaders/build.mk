$(call fuzzed_test,loaders,$(wildcard vmm/loaders/*.cpp) vmm/memory/guest_memory.cpp,\
    test/host/loaders/loader_test.cpp,loaders)
