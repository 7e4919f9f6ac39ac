$(call host_test,root,$(wildcard test/host/root/*.cpp) root/firmware.cpp root/free_list.cpp \
    root/hardware_report.cpp \
    $(filter-out %_access.cpp,$(wildcard root/pci*.cpp)) $(module_list_sources))
