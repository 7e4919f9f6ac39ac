# `make test` and its parts. Included last, when the fragments have filled the lists.

RING0_LIMIT := 10000
LEAST_COVERAGE := 90
CLANG_FORMAT ?= $(call llvm_tool,clang-format)
PYTEST_FLAGS ?=

source_folders := $(wildcard include kernel lib root vmm drivers services guest tools test examples)
sources_named = $(shell find $(source_folders) $(patsubst %,-name '*.%' -o,$1) -false)
venv := $(BUILD)/venv
other_toolchain := $(filter-out $(TOOLCHAIN),gcc clang)

.PHONY: test test-host test-programs test-other-toolchain test-compiled test-python \
    test-emulator test-ubsan coverage test-long bench lint lint-format lint-python lint-size tidy format

$(venv)/.installed: tools/requirements.txt | $(prerequisites)
	$(call say,VENV,"$(venv) (ruff, mypy and pytest)")
	$(quiet)$(PYTHON) -m venv --clear $(venv)
	$(quiet)$(venv)/bin/pip install --quiet --disable-pip-version-check -r $<
	@touch $@

format: $(venv)/.installed
	$(quiet)$(CLANG_FORMAT) -i $(call sources_named,cpp hpp c h)
	$(quiet)$(venv)/bin/ruff format --no-cache tools test

lint: lint-format lint-python lint-size tidy
tidy: $(tidy_stamps)

lint-format: | $(prerequisites)
	$(call say,LINT,clang-format)
	$(quiet)$(CLANG_FORMAT) --dry-run --Werror $(call sources_named,cpp hpp c h)

lint-python: $(venv)/.installed
	$(call say,LINT,"ruff and mypy")
	$(quiet)$(venv)/bin/ruff format --no-cache --check tools test
	$(quiet)$(venv)/bin/ruff check --no-cache tools test
	$(quiet)$(venv)/bin/mypy --cache-dir $(BUILD)/obj/mypy tools $(wildcard test/bench/*.py)

# Ring 0 is the kernel's sources and linker script, and every file of ours that they include.
kernel_inputs = $(strip $(file <$(BUILD)/obj/inputs/cairn_kernel))
kernel_dependencies = $(foreach source,$(filter %.cpp %.S,$(kernel_inputs)), \
    $(shell cat $(BUILD)/obj/kernel/$(source).d))
ring0_files = $(sort $(realpath $(filter-out %: \,$(kernel_inputs) $(kernel_dependencies))))

lint-size: $(BUILD)/cairn/kernel
	@tools/ring0-size $(RING0_LIMIT) $(ring0_files)

test-host: $(host_tests)
test-programs: all $(test_programs)

# Debian's kernels come out the same whatever the compiler, so the second build leaves them out.
test-compiled: $(filter-out $(BUILD)/guest/%,$(products))
test-other-toolchain: | $(prerequisites)
	@$(MAKE) BUILD=$(BUILD)/$(other_toolchain) TOOLCHAIN=$(other_toolchain) test-compiled

# One worker more than there are cores uses the time in which tests wait for their guests' timers.
pytest = CAIRN_BUILD=$(BUILD) CAIRN_OTHER_BUILD=$(BUILD)/$(other_toolchain) \
    $(venv)/bin/pytest -p no:cacheprovider --numprocesses $$(($$(nproc) + 1)) \
    --dist loadgroup $(PYTEST_FLAGS)

test-python: test-programs $(venv)/.installed
	$(quiet)$(pytest) test/python

test-emulator: test-programs test-other-toolchain $(venv)/.installed
	$(quiet)$(pytest) test/emulator

# A kernel that meets undefined behaviour executes UD2, and so panics with a backtrace.
test-ubsan: | $(prerequisites)
	@$(MAKE) BUILD=$(BUILD)/ubsan UBSAN=1 test-emulator \
	    PYTEST_FLAGS='-m "not long and not counts_instructions" $(PYTEST_FLAGS)'

coverage: | $(prerequisites)
	@mkdir -p $(BUILD)/coverage && find $(BUILD)/coverage -name '*.gcda' -delete
	@$(MAKE) BUILD=$(BUILD)/coverage TOOLCHAIN=gcc COVERAGE=1 test-host
	$(quiet)$(PYTHON) tools/line_coverage.py $(LEAST_COVERAGE) $(BUILD)/coverage

test: test-programs lint test-host test-other-toolchain
	$(quiet)$(pytest)

test-long: test-programs $(venv)/.installed
	$(quiet)$(pytest) -m long
	@$(MAKE) coverage
	@$(MAKE) test-ubsan

bench: run-bench
