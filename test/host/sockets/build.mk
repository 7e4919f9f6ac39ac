# As with the gateway's, the tests themselves are not sanitized, and are linked last.
socket_tests := $(wildcard test/host/sockets/*.cpp)
$(call fuzzed_test,sockets,$(gateway_sources) $(socket_sources) services/netsvc/headers.cpp,\
    $(module_list_sources) $(socket_tests),sockets stack)
$(call objects,sanitized,$(socket_tests) test/fuzz/sockets.cpp test/fuzz/stack.cpp): \
    extra_flags := -fno-sanitize=all
