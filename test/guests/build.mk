include test/guests/rules.mk

$(call test_guest,platform,64,multiboot2,$(wildcard $(addprefix test/guests/platform/*.,cpp S)))
$(call test_guest,paging,32,multiboot2,test/guests/paging.cpp)
$(call test_guest,driver,32,multiboot2,test/guests/driver.cpp)
$(call test_guest,counted,32,multiboot2,test/guests/counted.cpp)
$(foreach header,$(basename $(notdir $(wildcard test/guests/headers/*.S))),$(foreach bits,32 64, \
    $(call test_guest,$(header)-$(bits),$(bits),$(header),test/guests/report.cpp)))

$(call program,$(BUILD)/test/linux/witness,linux,test/guests/witness.cpp)
$(call initrd,$(BUILD)/test/linux/initrd-stress.img, \
    stress-ng --add /bin/witness=$(BUILD)/test/linux/witness,$(BUILD)/test/linux/witness)

test-long: $(BUILD)/test/linux/initrd-stress.img
