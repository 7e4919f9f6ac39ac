# What the build needs from outside the tree.

CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/cairn
PYTHON ?= python3
export DEBIAN_MIRROR DEBIAN_KEYRING

# For whatever is compiled with sources from there, so that no binary names the cache's place.
hide_cache := -ffile-prefix-map=$(CACHE)/=cache/

# One run of the script serves all goals, so that it asks at most once.
package_groups = build $(if $(CROSS_COMPILE),cross) $(filter clang,$(TOOLCHAIN)) \
    $(if $(filter test% lint% tidy format bench coverage,$(MAKECMDGOALS)), \
        clang extra test wheel deb) \
    $(filter wheel deb,$(MAKECMDGOALS))
prerequisites := set-up

.PHONY: set-up
set-up:
	@PYTHON='$(PYTHON)' CROSS_COMPILE='$(CROSS_COMPILE)' tools/set-up $(package_groups)

# $(call debian_source,NAME,POOL_PATH,SHA256) gives a rule for $(CACHE)/src/NAME/.unpacked.
# NAME carries the version, and POOL_PATH starts below pool/main/.
define debian_source_rule
$(CACHE)/src/$1/.unpacked: | $(prerequisites)
	$$(quiet)$$(PYTHON) tools/fetch.py $$(@D) source $2 $3
endef
debian_source = $(eval $(call debian_source_rule,$(strip $1),$(strip $2),$(strip $3)))

# $(call debian_packages,NAME,ARCHITECTURE,PACKAGES[,SUITE]) gives a rule for
# $(CACHE)/packages/NAME/.unpacked, beside which each package has a folder.
define debian_packages_rule
suite_option.$1 := $(addprefix --suite ,$4)
$(CACHE)/packages/$1/.unpacked: | $(prerequisites)
	$$(quiet)$$(PYTHON) tools/fetch.py $$(suite_option.$1) $$(@D) packages $2 $3
endef
debian_packages = $(eval $(call debian_packages_rule,$(strip $1),$(strip $2),$(strip $3),$4))

# The screen's font. A program that draws has $(font_source) among its sources.
$(call debian_packages,font,amd64,fonts-spleen)
font_package := $(CACHE)/packages/font/fonts-spleen/usr/share
font_source := include/cairn/font.S

$(BUILD)/obj/font: $(CACHE)/packages/font/.unpacked tools/font.py
	@mkdir -p $(@D)
	$(quiet)$(PYTHON) tools/font.py $(font_package)/consolefonts/spleen-8x16.psfu.gz >$@

$(BUILD)/obj/%/$(font_source).o: $(font_source) $(BUILD)/obj/font
	$(call say,AS,$<)
	@mkdir -p $(@D)
	$(quiet)$(cxx.$*) -DFONT='"$(BUILD)/obj/font"' -Wa,--noexecstack -MMD -MP -c $< -o $@
