# `cairn run --nic 82599` serves the model to QEMU with this program.
$(call program,$(BUILD)/bin/82599-model,host,test/82599/server.cpp test/82599/model.cpp)
products += $(BUILD)/bin/82599-model

# Tests may run where there is no network, so they do not leave this to its first use.
$(CACHE)/packages/qemu-11/.unpacked: | $(prerequisites)
	$(quiet)$(PYTHON) tools/fetch.py $(@D) qemu

$(BUILD)/qemu-11: | $(CACHE)/packages/qemu-11/.unpacked
	@mkdir -p $(@D) && ln -sfn $(abspath $(CACHE))/packages/qemu-11 $@

$(call initrd,$(BUILD)/test/linux/initrd-ixgbe.img, \
    --kernel $(CACHE)/packages/generic/linux-image-amd64/boot/vmlinuz-* \
    --module ixgbe --module 8021q --module nvme ethtool, \
    $(CACHE)/packages/generic/.unpacked)

test_programs += $(BUILD)/qemu-11 $(BUILD)/test/linux/initrd-ixgbe.img
