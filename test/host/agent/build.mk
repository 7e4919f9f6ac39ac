$(call host_test,agent,$(wildcard test/host/agent/*.cpp) \
    $(filter-out %/main.cpp %/backend.cpp,$(wildcard guest/agent/*.cpp)))
