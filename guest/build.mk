# The default guest, what driver VMs are made of, and the other Debian kernels that the tests boot.

$(call debian_packages,guest,amd64,linux-image-cloud-amd64 busybox-static)
$(call debian_packages,generic,amd64,linux-image-amd64)
$(call debian_packages,guest-6.12,amd64,linux-image-6.12-cloud-amd64,bookworm-security)
$(call debian_packages,i386,i386,linux-image-686-pae linux-image-686 busybox-static)

# $(call debian_kernel,OUTPUT,NAME,FLAVOUR), where NAME is one of the sets of packages above.
define debian_kernel_rule
$1: $(CACHE)/packages/$2/.unpacked
	$$(call say,COPY,$$@)
	$$(quiet)install -D -m 644 $$(<D)/linux-image-$3/boot/vmlinuz-* $$@
endef
debian_kernel = $(eval $(debian_kernel_rule))

include guest/module/build.mk

# $(call initrd,OUTPUT,ARGUMENTS[,PREREQUISITES]) runs `cairn image initrd`. Most changes to the
# command leave its output as it is, so only these sources count.
initrd_sources := $(patsubst %,tools/cairn/%.py,elf guest_image kernel_modules libraries tree)
define initrd_rule
$1: $(addprefix $(BUILD)/guest/,vmlinuz lib/modules initrd/init) $(guest_module) \
    $(initrd_sources) $3 | $(BUILD)/bin/cairn
	$$(call say,INITRD,$$@)
	@mkdir -p $$(@D)
	$$(quiet)$(BUILD)/bin/cairn image initrd --force -o $$@ --cache $(CACHE) $2 >/dev/null
endef
initrd = $(eval $(initrd_rule))

$(call debian_kernel,$(BUILD)/guest/vmlinuz,guest,cloud-amd64)
$(call initrd,$(BUILD)/guest/initrd.img)

# What every initrd starts from.
$(BUILD)/guest/initrd/init: $(CACHE)/packages/guest/.unpacked guest/initrd/init \
    $(wildcard guest/initrd/etc/*)
	$(call say,COPY,$(@D))
	@rm -rf $(@D)
	$(quiet)install -D $(<D)/busybox-static/bin/busybox $(@D)/bin/busybox
	$(quiet)cp -R guest/initrd/etc guest/initrd/init $(@D)

$(BUILD)/guest/lib/modules: $(CACHE)/packages/guest/.unpacked
$(BUILD)/test/linux/6.12/lib/modules: $(CACHE)/packages/guest-6.12/.unpacked
$(BUILD)/guest/lib/modules $(BUILD)/test/linux/6.12/lib/modules:
	$(call say,COPY,$@)
	@rm -rf $@ $@.partial && mkdir -p $(@D)
	$(quiet)cp -R $(<D)/linux-image-*/lib/modules $@.partial && mv $@.partial $@

products += $(addprefix $(BUILD)/guest/,vmlinuz initrd.img lib/modules)

# The kernel for driver VMs. These are links into the cache, since its modules take 400 MB.
$(BUILD)/guest/generic/vmlinuz: original := boot/vmlinuz-*
$(BUILD)/guest/generic/lib/modules: original := lib/modules
generic_kernel := $(addprefix $(BUILD)/guest/generic/,vmlinuz lib/modules)
$(generic_kernel): | $(CACHE)/packages/generic/.unpacked
	$(call say,LINK,$@)
	@mkdir -p $(@D)
	$(quiet)ln -sfn $(abspath $(CACHE))/packages/generic/linux-image-amd64/$(original) $@

$(call program,$(BUILD)/cairn/agent,linux,$(wildcard guest/agent/*.cpp))

products += $(generic_kernel) $(BUILD)/boot/agent

$(call debian_kernel,$(BUILD)/test/linux/vmlinuz-686-pae,i386,686-pae)
$(call debian_kernel,$(BUILD)/test/linux/vmlinuz-686,i386,686)
$(call initrd,$(BUILD)/test/linux/initrd-686.img, \
    --kernel $(CACHE)/packages/i386/linux-image-686-pae/boot/vmlinuz-* \
    --add /bin/busybox=$(CACHE)/packages/i386/busybox-static/bin/busybox, \
    $(CACHE)/packages/i386/.unpacked)
$(call initrd,$(BUILD)/test/linux/initrd-fio.img,fio e2fsprogs)
$(call initrd,$(BUILD)/test/linux/initrd-ahci.img, \
    --kernel $(firstword $(generic_kernel)) $(addprefix --module ,ahci sd_mod crc32c_generic ext4), \
    $(generic_kernel))
$(call initrd,$(BUILD)/test/linux/initrd-servers.img, \
    iperf3 --add /etc/rc.local=test/guests/servers.sh,test/guests/servers.sh)

test_programs += $(addprefix $(BUILD)/test/linux/,vmlinuz-686-pae vmlinuz-686 initrd-686.img \
    initrd-fio.img initrd-ahci.img initrd-servers.img)

# Laid out as build/guest is, for `cairn image --kernel`. Only the long tests boot it.
$(call debian_kernel,$(BUILD)/test/linux/6.12/vmlinuz,guest-6.12,6.12-cloud-amd64)
linux_6.12 := $(addprefix $(BUILD)/test/linux/6.12/,vmlinuz cairn.ko lib/modules)
$(call initrd,$(BUILD)/test/linux/6.12/initrd.img,--kernel $(firstword $(linux_6.12)),$(linux_6.12))
test-long: $(BUILD)/test/linux/6.12/initrd.img
