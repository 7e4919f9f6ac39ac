virtio_rig := test/host/virtio/rig.cpp test/host/trust/mappings.cpp vmm/memory/guest_memory.cpp \
    $(wildcard $(patsubst %,vmm/%/*.cpp,ahci devices disk pci trust virtio))

$(call fuzzed_test,virtio,$(virtio_rig),$(wildcard test/host/virtio/*_test.cpp),\
    virtio ahci_model tcp_run trust,bearssl)
