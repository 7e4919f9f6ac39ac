$(call fuzzed_test,vmm,test/host/vmm/rig.cpp test/host/trust/mappings.cpp $(vmm_logic),\
    $(filter-out %/rig.cpp,$(wildcard test/host/vmm/*.cpp)),vmm,zydis bearssl)
