# What also builds for the host.
screen_sources := $(filter-out %/main.cpp,$(wildcard drivers/screen/*.cpp)) $(font_source)

$(call component,$(BUILD)/cairn/screen,$(screen_sources) drivers/screen/main.cpp)
products += $(BUILD)/cairn/screen
