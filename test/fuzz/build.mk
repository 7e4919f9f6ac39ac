# $(call fuzzed_test,NAME,SOURCES,TESTS,TARGETS[,C LIBRARIES]): a host test that also runs the fuzz
# targets in test/fuzz/TARGET.cpp briefly. For `make test-long-fuzz-NAME`, Clang builds SOURCES and
# the targets with libFuzzer, which gives each target FUZZ_SECONDS and keeps what it learns.

FUZZ_SECONDS ?= 60

cxx.fuzz = $(call llvm_tool,clang++)
flags.fuzz := $(common) -g1 -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
$(call flavour,fuzz)

fuzz_sources = $(patsubst %,test/fuzz/%.cpp,$1 fuzz)
$(call objects,fuzz,test/fuzz/fuzz.cpp): extra_flags := -O0 -DDOCTEST_CONFIG_IMPLEMENT

# The host test comes first, so that clang-tidy does not wait for libFuzzer's objects.
fuzzed_test = $(call host_test,$1,$2 $3 $(call fuzz_sources,$4),\
        $(foreach library,$5,$($(library)_objects.sanitized))) \
    $(call program,$(BUILD)/test/fuzz/$1,fuzz,$2 $(call fuzz_sources,$4),,\
        $(foreach library,$5,$($(library)_objects.fuzz))) \
    $(eval test-long-fuzz: test-long-fuzz-$1)

# Clang's own symbolizer is in a package that nothing else needs.
test-long-fuzz-%: export ASAN_SYMBOLIZER_PATH ?= $(shell command -v addr2line)
test-long-fuzz-%: $(BUILD)/test/fuzz/%
	$(quiet)set -e; targets=$$($<); for target in $$targets; do \
	    printf '  %-6s %s\n' FUZZ "$$target for $(FUZZ_SECONDS) s"; \
	    corpus=$<-$$target.corpus; mkdir -p $$corpus; \
	    CAIRN_FUZZ_TARGET=$$target CAIRN_FUZZ_SEEDS=$$corpus $< $$corpus -timeout=60 \
	        -max_total_time=$(FUZZ_SECONDS) -artifact_prefix=$<-$$target- >$$corpus.log 2>&1 \
	        || { tail -n 60 $$corpus.log; exit 1; }; \
	done

.PHONY: test-long-fuzz
test-long: test-long-fuzz
