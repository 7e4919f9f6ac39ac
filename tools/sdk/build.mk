# The SDK: what a user needs to build a component, in a folder that packages carry whole.

sdk_files := $(addprefix $(BUILD)/sdk/,$(wildcard include/cairn/* lib/*) mk/flags.mk mk/sdk.mk)

$(sdk_files): $(BUILD)/sdk/%: %
	@mkdir -p $(@D) && cp $< $@

products += $(sdk_files)
