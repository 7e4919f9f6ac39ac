bios_rig := test/host/bios/rig.cpp vmm/disk/drive.cpp vmm/memory/guest_memory.cpp \
    vmm/serial_link.cpp vmm/trust/sha256.cpp \
    $(wildcard vmm/bios/*.cpp vmm/devices/*.cpp vmm/pci/*.cpp)

$(call host_test,bios,$(wildcard test/host/bios/*_test.cpp) $(bios_rig),\
    $(bearssl_objects.sanitized))
$(call fuzz_test,bios,test/fuzz/bios.cpp $(bios_rig),$(bearssl_objects.fuzz))

test-fuzz-bios: FUZZ_RUNS = 300
