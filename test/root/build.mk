$(call component,$(BUILD)/test/root/stand-in,test/root/stand_in.cpp)
$(call component,$(BUILD)/test/root/refuser,test/root/refuser.cpp)
$(call component,$(BUILD)/test/root/edu-driver,test/root/edu_driver.cpp)
test_programs += $(addprefix $(BUILD)/test/root/,stand-in refuser edu-driver)
