kernel_sources := $(sort $(wildcard kernel/*/*.cpp kernel/*/*.S)) $(font_source)
$(call program,$(BUILD)/cairn/kernel,kernel,$(kernel_sources),kernel/kernel.ld)
products += $(BUILD)/cairn/kernel
