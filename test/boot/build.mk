# Small disks and CDs that boot through the VMM's BIOS.

include test/guests/rules.mk

$(call debian_packages,syslinux,amd64,syslinux syslinux-common isolinux)

boot_images := $(BUILD)/test/boot
small_images := $(addprefix $(boot_images)/,grub.img grub.iso syslinux.img isolinux.iso)

$(call program,$(boot_images)/real-mode.img,guest32,test/boot/real_mode.S,test/boot/real_mode.ld)

$(small_images): $(BUILD)/test/guests/multiboot1-32
$(boot_images)/linux.img: $(BUILD)/guest/vmlinuz $(BUILD)/guest/initrd.img
$(small_images) $(boot_images)/linux.img: test/boot/images.py $(CACHE)/packages/syslinux/.unpacked
	$(call say,IMAGE,$@)
	@mkdir -p $(@D)
	$(quiet)PYTHONPATH=tools $(PYTHON) -B $< $@ $(CACHE)/packages/syslinux $(filter $(BUILD)/%,$^)

test_programs += $(boot_images)/real-mode.img $(small_images) $(boot_images)/linux.img
