$(call fuzzed_test,kernel,$(filter-out %_test.cpp,$(wildcard test/host/kernel/*.cpp)) \
    kernel/base/interval_tree.cpp kernel/boot/boot_memory.cpp root/firmware.cpp \
    $(addprefix kernel/memory/,page_pool.cpp page_table.cpp quota.cpp) \
    $(addprefix kernel/objects/,capability_space.cpp port_space.cpp range.cpp) \
    $(filter-out %/platform.cpp,$(wildcard kernel/iommu/*.cpp)),\
    $(wildcard test/host/kernel/*_test.cpp),boot)

# The models recompute everything after each step, which is slow without optimization.
$(call objects,sanitized,$(addprefix test/host/kernel/,machine.cpp delegation_model_test.cpp \
    iommu_models.cpp)): \
    extra_flags := -Og
