# `make bench`. BENCH_FLAGS go to bench.py; docs/performance.md lists them.

BENCH_FLAGS ?=

# The programs that run under Linux in the emulated machine.
$(call program,$(BUILD)/bench/kvm-host,linux,test/bench/kvm_host.cpp \
    $(wildcard vmm/loaders/*.cpp) vmm/memory/guest_memory.cpp)
$(call program,$(BUILD)/bench/disk-client,linux,test/bench/disk_client.cpp)
$(call initrd,$(BUILD)/bench/disk-client.img,--add /bin/disk-client=$(BUILD)/bench/disk-client, \
    $(BUILD)/bench/disk-client)
$(call program,$(BUILD)/bench/net-client,linux,test/bench/net_client.cpp)
with_net_client := --add /bin/net-client=$(BUILD)/bench/net-client
$(call initrd,$(BUILD)/bench/net-client.img,$(with_net_client),$(BUILD)/bench/net-client)
on_generic := $(with_net_client) --kernel $(firstword $(generic_kernel)) --module e1000e
$(call initrd,$(BUILD)/bench/net-generic.img,$(on_generic) --module macvtap --module vhost_net, \
    $(BUILD)/bench/net-client $(generic_kernel))
$(call initrd,$(BUILD)/bench/net-trusted.img, \
    curl $(on_generic) --add /lib/cairn.ko=$(BUILD)/test/linux/amd64/cairn.ko, \
    $(addprefix $(BUILD)/,bench/net-client test/linux/amd64/cairn.ko) $(generic_kernel))

include test/guests/rules.mk
$(call test_guest,exits,64,multiboot2,test/bench/exits.cpp test/bench/loops.S)
$(call component,$(BUILD)/bench/decisions,test/bench/decisions.cpp)

# What each suite or group needs, by the first word of --only.
bench_cairn := test/guests/exits test/portal-bench test/wake-bench bench/decisions
bench_load := $(bench_cairn)
bench_kvm := test/guests/exits bench/kvm-host guest/vmlinuz guest/lib/modules
bench_boot := test/guests/exits
bench_disk := bin/cairn boot/blksvc boot/nvme bench/disk-client.img guest/vmlinuz guest/lib/modules
bench_net := $(addprefix boot/,netsvc e1000 ixgbe virtio-net) bin/82599-model qemu-11 \
    bench/net-client.img bench/net-generic.img
bench_interrupts := bench/net-generic.img
bench_trusted := boot/netsvc boot/e1000 bench/net-trusted.img
bench_drivers := $(addprefix boot/,netsvc e1000 agent) bench/net-generic.img $(bench_disk)
bench_paths := $(bench_cairn) $(bench_kvm) $(bench_disk) $(bench_net) $(bench_trusted) \
    $(bench_drivers)

bench_workloads :=

bench_only := $(firstword $(subst -, ,$(patsubst --only=%,%,$(filter --only=%,$(BENCH_FLAGS)))))
bench_needs := $(or $(bench_$(bench_only)),$(bench_paths) $(bench_workloads))

.PHONY: run-bench
run-bench: $(addprefix $(BUILD)/,boot/kernel boot/root boot/console boot/serial boot/vmm \
    $(bench_needs))
	$(quiet)CROSS_COMPILE='$(CROSS_COMPILE)' CAIRN_BUILD=$(BUILD) PYTHONPATH=tools \
	    $(PYTHON) -B test/bench/bench.py $(BUILD) $(BENCH_FLAGS)
