# The SDK: what a user needs to build a component, in a folder that packages carry whole.

sdk_files := $(addprefix $(BUILD)/sdk/,$(wildcard include/cairn/* lib/*) mk/flags.mk mk/sdk.mk)

$(sdk_files): $(BUILD)/sdk/%: %
	@mkdir -p $(@D) && cp $< $@

sdk_example := $(patsubst examples/sdk/%,$(BUILD)/sdk/example/%,\
    $(wildcard $(addprefix examples/sdk/,Makefile *.cpp *.toml)))

$(sdk_example): $(BUILD)/sdk/example/%: examples/sdk/%
	@mkdir -p $(@D) && cp $< $@

products += $(sdk_files) $(sdk_example)

# Only for clang-tidy: a test builds the example as a user does.
$(foreach name,notes edu,$(call component,$(BUILD)/test/sdk/$(name),examples/sdk/$(name).cpp))
