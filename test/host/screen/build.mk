$(call fuzzed_test,screen,$(screen_sources) kernel/boot/consoles.cpp kernel/boot/options.cpp, \
    $(wildcard test/host/screen/*.cpp),screen)
