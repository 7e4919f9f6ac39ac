# How sources become programs. Each folder's build.mk calls `program`, `component` or `host_test`.
#
# A flavour is a set of flags with its own object folder:
#   kernel     ring 0
#   user       ring-3 components, and other freestanding programs
#   linux      static programs for a Linux guest
#   host       tools that run on the build machine
#   sanitized  host tests, under ASan and UBSan
# A fragment adds one by setting cxx.NAME, flags.NAME and link.NAME and calling `flavour`.

include mk/flags.mk

# This version leaves the system's headers alone, and takes a third of the time.
CLANG_TIDY ?= $(call llvm_tool,clang-tidy,22)
tidy_compiler = $(dir $(realpath $(shell command -v $(CLANG_TIDY))))clang++

quiet := $(if $(V),,@)
say = @printf '  %-6s %s\n' $1 $2

cxx.kernel = $(TARGET_CXX) $(kernel_convention)
flags.kernel := $(common) $(freestanding) -mcmodel=kernel -fno-jump-tables \
    $(if $(UBSAN),-fsanitize=undefined -fsanitize-undefined-trap-on-error)
link.kernel := $(static)

cxx.linux = $(TARGET_CXX)
flags.linux := $(common) -O2 -fno-exceptions -ffunction-sections -fdata-sections
link.linux := -static -Wl,--gc-sections $(target_link)

cxx.host = $(HOST_CXX)
flags.host := $(common) -g1 -O1

cxx.sanitized = $(HOST_CXX)
flags.sanitized := $(common) -g1 \
    $(if $(COVERAGE),--coverage,-fsanitize=address,undefined -fno-sanitize-recover=all)

# $(call objects,FLAVOUR,SOURCES). Set `extra_flags` on objects that need more.
objects = $(patsubst %,$(BUILD)/obj/$1/%.o,$2)

# $(call remember,FILE,TEXT) rewrites FILE only when TEXT has changed, so that what depends on it
# is rebuilt after a change of flags or of a list of sources.
differs = $(subst $1,,$2)$(subst $2,,$1)
remember = $(if $(call differs,$(strip $(file <$1)),$(strip $2)),$(shell mkdir -p $(dir $1))$(file >$1,$2))

precompiled = $(if $(filter kernel user host sanitized,$1),$(BUILD)/obj/$1/precompiled.hpp)
for_tidy = $(if $(call precompiled,$1),$(BUILD)/obj/$1/tidy.pch)

define flavour_rules
$(BUILD)/obj/$1/flags: force
	$$(call remember,$$@,$$(cxx.$1) $$(language) $$(flags.$1) $$(link.$1))

$(BUILD)/obj/$1/precompiled.hpp: mk/precompiled.hpp $(BUILD)/obj/$1/flags | $$(prerequisites)
	$$(call say,CXX,$$<)
	$$(quiet)$$(cxx.$1) $$(language) $$(flags.$1) -x c++-header $$< -o $$@.gch \
	    $(if $(filter clang,$(TOOLCHAIN)),-fpch-instantiate-templates)
	@cp $$< $$@

$(BUILD)/obj/$1/%.cpp.o: %.cpp $(BUILD)/obj/$1/flags $(call precompiled,$1) | $$(prerequisites)
	$$(call say,CXX,$$<)
	@mkdir -p $$(@D)
	$$(quiet)$$(cxx.$1) $$(language) $$(flags.$1) \
	    $$(or $$(extra_flags),$(addprefix -include ,$(call precompiled,$1))) -MMD -MP -c $$< -o $$@

$(BUILD)/obj/$1/%.S.o: %.S $(BUILD)/obj/$1/flags | $$(prerequisites)
	$$(call say,AS,$$<)
	@mkdir -p $$(@D)
	$$(quiet)$$(cxx.$1) $$(common) $$(filter -m32,$$(flags.$1)) $$(extra_flags) -MMD -MP -c $$< -o $$@

$(BUILD)/obj/$1/tidy.pch: mk/precompiled.hpp $(BUILD)/obj/$1/flags | $$(prerequisites)
	$$(call say,CXX,$$<)
	$$(quiet)$$(tidy_compiler) $$(language) $$(flags.$1) -fpch-instantiate-templates \
	    -x c++-header $$< -o $$@

$(BUILD)/obj/$1/%.cpp.tidy: %.cpp $(BUILD)/obj/$1/%.cpp.o .clang-tidy $(call for_tidy,$1)
	$$(call say,TIDY,$$<)
	$$(quiet)$$(CLANG_TIDY) --quiet $$< -- $$(language) $$(flags.$1) $$(extra_flags) \
	    $(addprefix -include-pch ,$(call for_tidy,$1)) >$$@.log 2>&1 || { cat $$@.log; exit 1; }
	@mv $$@.log $$@
endef
flavour = $(eval $(call flavour_rules,$1))
$(foreach name,kernel user linux host sanitized,$(call flavour,$(name)))

# Such code is C, and on no exit's path, so it stays out of link-time optimisation.
define c_library_rules
$2_objects.$1 := $(patsubst %,$(BUILD)/obj/$1/$2/%.o,$4)

$$($2_objects.$1): $(BUILD)/obj/$1/$2/%.o: $6 $(BUILD)/obj/$1/flags
	$$(call say,CC,$2/$$*.c)
	@mkdir -p $$(@D)
	$$(quiet)$$(cxx.$1) -x c -std=c11 \
	    $$(filter-out -fno-rtti -fno-threadsafe-statics -flto,$$(flags.$1)) \
	    $$($2_flags) -isystem $3/src -MD -c $3/src/$$*.c -o $$@

$(addprefix $(BUILD)/obj/$1/$(strip $5).,o tidy): extra_flags := $$($2_flags)
$(BUILD)/obj/$1/$(strip $5).o: $6
endef

# $(call c_library,NAME,FOLDER,UNITS,USER,INPUTS) sets NAME_objects.FLAVOUR to the objects of
# FOLDER/src/UNIT.c. They and the source file USER are compiled with NAME_flags, and after INPUTS.
c_library = $(foreach name,user sanitized fuzz,\
    $(eval $(call c_library_rules,$(name),$1,$2,$3,$4,$5)))

# The objects are sorted, since the order of a wildcard's files depends on the locale.
define program_rules
$1: $(call objects,$2,$3) $4 $5 $(BUILD)/obj/inputs/$(subst /,_,$(1:$(BUILD)/%=%))
	$$(call say,LINK,$$@)
	@mkdir -p $$(@D)
	$$(quiet)$$(cxx.$2) $$(flags.$2) $$(link.$2) $(addprefix -T ,$4) \
	    $$(sort $$(filter %.o,$$^)) $$(filter %.a,$$^) -o $$@

$(BUILD)/obj/inputs/$(subst /,_,$(1:$(BUILD)/%=%)): force
	$$(call remember,$$@,$3 $4 $5)

-include $(patsubst %.o,%.d,$(call objects,$2,$3))
tidy_stamps += $(patsubst %.o,%.tidy,$(call objects,$2,$(filter-out $(tidied),$(filter %.cpp,$3))))
tidied += $3
endef

tidy_stamps :=
tidied :=
host_tests :=
test_programs :=
products :=

# $(call program,OUTPUT,FLAVOUR,SOURCES[,LINKER SCRIPT[,MORE OBJECTS]])
# Add OUTPUT to `products` if `make` builds it, or to `test_programs` if only tests need it.
program = $(eval $(call program_rules,$1,$2,$3,$4,$5))

# $(call component,OUTPUT,SOURCES[,MORE OBJECTS]): a ring-3 program, linked with lib/.
component = $(call program,$1,user,$2 $(wildcard lib/*.cpp lib/*.S),lib/component.ld,$3)

# $(call host_test,NAME,SOURCES[,MORE OBJECTS]): a doctest program; `make test-host-NAME` runs it.
host_test = $(call program,$(BUILD)/test/host/$1,sanitized,$2 test/host/main.cpp,,$3)$(eval \
    host_tests += test-host-$1)

test-host-%: $(BUILD)/test/host/%
	$(call say,TEST,$*)
	$(quiet)$<

.PHONY: force
force:
