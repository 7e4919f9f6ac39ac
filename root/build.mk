# What reads the module list, which also builds for the host.
module_list_sources := $(patsubst %,root/%.cpp,device_keys keys module_list network_keys \
    network_plan policy_text trust_plan words)

$(call component,$(BUILD)/cairn/root,$(wildcard root/*.cpp) $(font_source))
products += $(BUILD)/cairn/root
