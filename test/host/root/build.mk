$(call fuzzed_test,root,$(filter-out %_access.cpp,$(wildcard root/pci*.cpp)) root/free_list.cpp \
    $(module_list_sources),$(wildcard test/host/root/*.cpp) root/firmware.cpp \
    root/hardware_report.cpp,root)
