# The plugin with which QEMU counts for `cairn profile`. It brings its own C++ library, since the
# QEMU of `--nic 82599` runs with the libraries of another Debian release.
profiler := $(BUILD)/bin/cairn-profiler.so

$(call program,$(profiler),host,tools/profiler/plugin.cpp)
$(call objects,host,tools/profiler/plugin.cpp): private extra_flags := -O2 -fPIC -fvisibility=hidden
$(profiler): private link.host := -shared -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL
products += $(profiler)
