$(call component,$(BUILD)/cairn/ahci,$(wildcard drivers/ahci/*.cpp))
products += $(BUILD)/cairn/ahci
