$(call fuzzed_test,nvme,test/host/ahci/model.cpp test/host/nvme/model.cpp \
    $(filter-out %/main.cpp,$(wildcard drivers/ahci/*.cpp drivers/nvme/*.cpp)),\
    $(filter-out %/main.cpp %/model.cpp,$(wildcard test/host/nvme/*.cpp services/blksvc/*.cpp)),\
    disk_drivers)
