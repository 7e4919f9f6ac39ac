$(call fuzzed_test,netsvc,$(switch_sources),$(wildcard test/host/netsvc/*.cpp),switch)
