include vmm/emulator/zydis.mk

$(call fuzzed_test,emulator,$(emulator_sources),$(wildcard test/host/emulator/*.cpp),\
    emulator native,zydis)
