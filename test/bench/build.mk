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
on_generic := --kernel $(firstword $(generic_kernel)) --module e1000e
with_vhost := --module macvtap --module vhost_net
generic_module := $(BUILD)/test/linux/amd64/cairn.ko
with_module := --add /lib/cairn.ko=$(generic_module)
$(call initrd,$(BUILD)/bench/net-generic.img,$(on_generic) $(with_net_client) $(with_vhost), \
    $(BUILD)/bench/net-client $(generic_kernel))
$(call initrd,$(BUILD)/bench/net-trusted.img, \
    curl $(on_generic) $(with_net_client) $(with_module), \
    $(BUILD)/bench/net-client $(generic_module) $(generic_kernel))

$(BUILD)/bench/srv:
	@mkdir -p $@.partial
	$(quiet)head -c 512 /dev/urandom >$@.partial/small
	$(quiet)head -c 512K /dev/urandom >$@.partial/large
	@chmod -R a+rX $@.partial && mv $@.partial $@
$(call initrd,$(BUILD)/bench/servers.img, \
    redis-server redis-tools memcached nginx $(on_generic) $(with_vhost) $(with_module) \
    --add /etc/nginx/nginx.conf=test/bench/nginx.conf --add /srv=$(BUILD)/bench/srv, \
    test/bench/nginx.conf $(BUILD)/bench/srv $(generic_module) $(generic_kernel))
$(BUILD)/bench/redis-benchmark: $(BUILD)/bench/servers.img
	@rm -rf $@ && mkdir $@
	$(quiet)cd $@ && ../../guest/initrd/bin/busybox cpio -id -F ../$(<F) \
	    usr/bin/redis-benchmark '*lib/x86_64-linux-gnu/*' 2>/dev/null

$(call program,$(BUILD)/bench/wake-client,linux,test/bench/wake_client.cpp)
$(call initrd,$(BUILD)/bench/wake-client.img,--add /bin/wake-client=$(BUILD)/bench/wake-client, \
    $(BUILD)/bench/wake-client)

# Not booted, but unpacked onto a disk.
$(call debian_source,bzip2-1.0.8,b/bzip2/bzip2_1.0.8.orig.tar.gz,\
    ab5a03176ee106d3f0fa90e381da478ddae405918153cca248e682cd0c4a2269)
bench_compiler := make gcc gcc-12 cpp-12 libgcc-12-dev libgcc-s1 binutils \
    binutils-x86-64-linux-gnu libc6 libc6-dev linux-libc-dev
$(call initrd,$(BUILD)/bench/files.img, \
    $(bench_compiler) sysbench sqlite3 --add /bzip2=$(CACHE)/src/bzip2-1.0.8 \
    --add /bin/disk-client=$(BUILD)/bench/disk-client, \
    $(CACHE)/src/bzip2-1.0.8/.unpacked $(BUILD)/bench/disk-client)

include test/guests/rules.mk
$(call test_guest,exits,64,multiboot2,test/bench/exits.cpp test/bench/loops.S)
$(call component,$(BUILD)/bench/decisions,test/bench/decisions.cpp)

# What each suite or group needs, by the first word of --only.
bench_exits := test/guests/exits test/portal-bench bench/kvm-host guest/vmlinuz guest/lib/modules
bench_load := test/guests/exits test/wake-bench bench/decisions
bench_start := guest/vmlinuz guest/initrd.img
bench_boot := test/guests/exits
bench_disk := bin/cairn boot/blksvc boot/nvme bench/disk-client.img guest/vmlinuz guest/lib/modules
bench_net := $(addprefix boot/,netsvc e1000 ixgbe virtio-net) bin/82599-model qemu-11 \
    bench/net-client.img bench/net-generic.img
bench_interrupts := bench/net-generic.img
bench_trusted := boot/netsvc boot/e1000 bench/net-trusted.img
bench_drivers := $(addprefix boot/,netsvc e1000 agent) bench/net-generic.img $(bench_disk)
bench_paths := $(bench_exits) $(bench_load) $(bench_start) $(bench_disk) $(bench_net) $(bench_trusted) \
    $(bench_drivers)

bench_servers := boot/netsvc boot/e1000 bench/servers.img bench/redis-benchmark
bench_crowd := boot/blksvc boot/netsvc test/guests/platform test/guests/exits guest/initrd.img
bench_files := $(bench_disk) bench/files.img
bench_linux := guest/initrd.img
bench_wake := bench/wake-client.img
bench_workloads := $(bench_files) $(bench_servers) $(bench_linux) $(bench_wake) $(bench_crowd)

bench_only := $(firstword $(subst -, ,$(patsubst --only=%,%,$(filter --only=%,$(BENCH_FLAGS)))))
bench_needs := $(or $(bench_$(bench_only)),$(bench_paths) $(bench_workloads))

.PHONY: run-bench
run-bench: $(addprefix $(BUILD)/,boot/kernel boot/root boot/console boot/serial boot/vmm \
    bin/cairn-profiler.so $(bench_needs))
	$(quiet)CROSS_COMPILE='$(CROSS_COMPILE)' CAIRN_BUILD=$(BUILD) PYTHONPATH=tools \
	    $(PYTHON) -B test/bench/bench.py $(BUILD) $(BENCH_FLAGS)
