virtio_rig := test/host/virtio/rig.cpp vmm/memory/guest_memory.cpp \
    $(wildcard vmm/ahci/*.cpp vmm/devices/*.cpp vmm/disk/*.cpp vmm/pci/*.cpp vmm/virtio/*.cpp)
trust_rig := $(virtio_rig) test/host/trust/mappings.cpp $(wildcard vmm/trust/*.cpp)

$(call host_test,virtio,$(wildcard test/host/virtio/*_test.cpp) $(trust_rig),\
    $(bearssl_objects.sanitized))
$(call fuzz_test,trust,test/fuzz/trust.cpp $(trust_rig),$(bearssl_objects.fuzz))
$(call fuzz_test,virtio,test/fuzz/virtio.cpp $(virtio_rig))
$(call fuzz_test,ahci-model,test/fuzz/ahci_model.cpp $(virtio_rig))
$(call fuzz_test,tcp-run,test/fuzz/tcp_run.cpp)

test-fuzz-virtio test-fuzz-tcp-run: FUZZ_RUNS = 4000
test-fuzz-ahci-model: FUZZ_RUNS = 1000
test-fuzz-trust: FUZZ_RUNS = 200
