# `make wheel` and `make deb`. Included last, when `products` is whole.

package_files := $(BUILD)/package
dist := $(BUILD)/dist

# The tools that the command runs. They lose their debug information.
carried_tools := $(addprefix $(BUILD)/bin/,cairn-checker cairn-image-check \
    cairn-profiler.so 82599-model)
carried := $(sort $(images:%=$(BUILD)/cairn/%) $(filter-out $(generic_kernel), \
    $(filter $(addprefix $(BUILD)/,boot/% cairn/%.lines guest/% sdk/%),$(products))))

$(call debian_packages,licences,amd64,base-files)

# What both packages carry, laid out as the build folder is.
$(package_files)/licences/NOTICE: $(carried) $(carried_tools) $(CACHE)/packages/licences/.unpacked \
    mk/package.mk tools/package/gather-licences tools/package/NOTICE LICENSE
	$(call say,COPY,$(package_files))
	@rm -rf $(package_files) && mkdir -p $(package_files)/bin
	$(quiet)cd $(BUILD) && cp -R --parents $(carried:$(BUILD)/%=%) guest/initrd package
	$(quiet)install -s $(carried_tools) $(package_files)/bin
	$(quiet)tools/package/gather-licences $(@D) $(CACHE)

.PHONY: package-files wheel deb
package-files: $(package_files)/licences/NOTICE

$(dist)/.wheel: $(package_files)/licences/NOTICE $(BUILD)/bin/cairn $(venv)/.installed \
    pyproject.toml README.md tools/package/wheel_hook.py
	$(call say,WHEEL,$(dist))
	@rm -f $(dist)/cairn-*.whl
	$(quiet)CAIRN_PACKAGE_FILES=$(package_files) HATCH_QUIET=1 \
	    $(venv)/bin/hatchling build -t wheel -d $(dist)
	@touch $@

# The commit's time, by which a user's make sees that an upgrade has changed the SDK.
SOURCE_DATE_EPOCH ?= $(shell git log -1 --format=%ct 2>/dev/null || echo 1600000000)
$(BUILD)/obj/package-time: force
	$(call remember,$@,$(SOURCE_DATE_EPOCH))

$(dist)/.deb: $(package_files)/licences/NOTICE $(BUILD)/bin/cairn tools/package/make-deb \
    $(wildcard tools/package/debian/* docs/*.md) README.md $(BUILD)/obj/package-time
	$(call say,DEB,$(dist))
	@rm -f $(dist)/cairn_*.deb && mkdir -p $(dist)
	$(quiet)PYTHON='$(PYTHON)' SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) \
	    tools/package/make-deb $(package_files) $(BUILD)/obj/deb $(dist)
	@touch $@

wheel: $(dist)/.wheel
	@ls $(dist)/cairn-*.whl

deb: $(dist)/.deb
	@ls $(dist)/cairn_*.deb

test test-long: $(dist)/.wheel $(dist)/.deb
