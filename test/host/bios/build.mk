bios_rig := test/host/bios/rig.cpp vmm/disk/drive.cpp vmm/memory/guest_memory.cpp \
    vmm/serial_link.cpp vmm/trust/sha256.cpp \
    $(wildcard vmm/bios/*.cpp vmm/devices/*.cpp vmm/pci/*.cpp)

$(call fuzzed_test,bios,$(bios_rig),$(wildcard test/host/bios/*_test.cpp),bios,bearssl)
