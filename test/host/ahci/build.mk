$(call host_test,ahci,$(wildcard test/host/ahci/*.cpp) \
    $(filter-out %/main.cpp,$(wildcard drivers/ahci/*.cpp)))
