# The `cairn` command, and the components as it puts them into images.

package_sources := $(wildcard tools/cairn/*.py)

$(BUILD)/bin/cairn: $(package_sources) tools/cairn/. tools/zip_command.py | $(prerequisites)
	$(call say,ZIP,$@)
	@mkdir -p $(@D)
	$(quiet)$(PYTHON) tools/zip_command.py $@ '/usr/bin/env $(PYTHON)'

$(BUILD)/boot/%: $(BUILD)/cairn/%
	$(call say,STRIP,$@)
	@mkdir -p $(@D)
	$(quiet)$(CROSS_COMPILE)strip $< -o $@

# For `cairn graph`: the lines of code in each file that went into a program.
$(BUILD)/cairn/%.lines: $(BUILD)/cairn/% tools/count_lines.py
	$(call say,COUNT,$@)
	$(quiet)$(PYTHON) tools/count_lines.py $(BUILD)/obj/$(if $(filter kernel,$*),kernel,user) \
	    $(CACHE) $(strip $(file <$(BUILD)/obj/inputs/cairn_$*)) >$@

images := kernel root vmm $(notdir $(patsubst %/build.mk,%,$(wildcard \
    drivers/*/build.mk services/*/build.mk)))
products += $(BUILD)/bin/cairn $(images:%=$(BUILD)/boot/%) $(images:%=$(BUILD)/cairn/%.lines)
