include vmm/emulator/zydis.mk
include vmm/trust/bearssl.mk

# All but main.cpp and host.cpp also runs in host tests.
vmm_logic := vmm/machine.cpp vmm/serial_link.cpp $(emulator_sources) \
    $(wildcard vmm/assigned/*.cpp vmm/backend/*.cpp vmm/bios/*.cpp) \
    $(wildcard vmm/ahci/*.cpp vmm/disk/*.cpp) \
    $(wildcard vmm/cpu/*.cpp vmm/devices/*.cpp vmm/pci/*.cpp vmm/trust/*.cpp vmm/virtio/*.cpp)

$(call component,$(BUILD)/cairn/vmm,vmm/main.cpp vmm/host.cpp $(vmm_logic) \
    $(wildcard vmm/acpi/*.cpp vmm/loaders/*.cpp),$(zydis_objects.user) $(bearssl_objects.user))
products += $(BUILD)/cairn/vmm
