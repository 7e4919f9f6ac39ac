# As with the gateway's, the tests themselves are not sanitized, and are linked last.
policy_tests := $(wildcard test/host/policy/*.cpp)
$(call fuzzed_test,policy,$(wildcard services/netsvc/policy/*.cpp),\
    $(module_list_sources) $(policy_tests),resolver)
$(call objects,sanitized,$(policy_tests) test/fuzz/resolver.cpp): extra_flags := -fno-sanitize=all
