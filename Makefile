# make             builds build/bin/cairn, the hypervisor and the default guest
# make run         boots examples/hello; RUN_FLAGS go to `cairn run`
# make test        lint, host tests and emulator tests, with both compilers
# make test-long   soak tests
# make bench       instruction counts beside KVM's
# make wheel, deb  packages, in build/dist
# docs/building.md has the other targets and the variables.

BUILD ?= build
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
MAKEFLAGS += --no-builtin-rules --no-print-directory

# A -j on the command line overrides this.
ifeq ($(MAKELEVEL)$(filter clean,$(MAKECMDGOALS)),0)
  MAKEFLAGS += -j$(shell nproc)
endif

include mk/setup.mk
include mk/rules.mk
include $(wildcard kernel/build.mk root/build.mk services/*/build.mk drivers/*/build.mk \
    vmm/build.mk tools/build.mk tools/*/build.mk guest/build.mk test/*/build.mk \
    test/host/*/build.mk)
include mk/check.mk
include mk/package.mk

.PHONY: all run clean
all: $(products)

# The example names files in build/, so another build folder gets a copy that names its own.
example := $(if $(filter build,$(BUILD)),,$(BUILD)/)examples/hello/system.toml

$(BUILD)/examples/%.toml: examples/%.toml
	@mkdir -p $(@D)
	@sed 's|\.\./\.\./build/|../../|' $< >$@

run: all $(example)
	@$(BUILD)/bin/cairn run $(example) $(RUN_FLAGS)

clean:
	rm -rf $(BUILD)
