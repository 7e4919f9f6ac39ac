# Sanitizing the tests themselves would double their compile time. They are linked last, so inline
# functions that both sides have come from the gateway's objects.
gateway_tests := $(wildcard test/host/gateway/*.cpp)
$(call fuzzed_test,gateway,$(gateway_sources) services/netsvc/headers.cpp,$(gateway_tests),\
    nat dhcp dns)
$(call objects,sanitized,$(gateway_tests) $(patsubst %,test/fuzz/%.cpp,nat dhcp dns)): \
    extra_flags := -fno-sanitize=all
