# Builds components and drivers outside Cairn's tree. A makefile includes this, as docs/sdk.md shows.

sdk := $(abspath $(dir $(lastword $(MAKEFILE_LIST)))..)
include $(sdk)/mk/flags.mk

BUILD ?= build
.DELETE_ON_ERROR:

sdk_flags = $(flags.user) -I$(sdk) -I$(sdk)/include -ffile-prefix-map=$(sdk)=. $(CXXFLAGS)
sdk_library := $(patsubst $(sdk)/%,%,$(wildcard $(sdk)/lib/*.cpp $(sdk)/lib/*.S))

# Lets lib/ be named like the user's own sources.
vpath lib/% $(sdk)

$(BUILD)/obj/%.o: % $(sdk)/mk/flags.mk
	@mkdir -p $(@D)
	$(cxx.user) $(if $(filter %.cpp,$<),$(language)) $(sdk_flags) -MMD -MP -c $< -o $@

define component_rules
all: $1
$1: $(patsubst %,$(BUILD)/obj/%.o,$2 $(sdk_library)) $(sdk)/lib/component.ld
	@mkdir -p $$(@D)
	$$(cxx.user) $$(sdk_flags) $$(link.user) -T $(sdk)/lib/component.ld $$(filter %.o,$$^) -o $$@

-include $(patsubst %,$(BUILD)/obj/%.d,$2 $(sdk_library))
endef

# $(call component,OUTPUT,SOURCES): a program for a [[component]] or a [[driver]], which `make` builds.
component = $(eval $(call component_rules,$1,$2))

.PHONY: all
all:
