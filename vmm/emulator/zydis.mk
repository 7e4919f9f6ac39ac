# The instruction emulator and the decoder that it uses. A program that has the emulator is made
# of $(emulator_sources) and $(zydis_objects.FLAVOUR).
ifndef emulator_sources
emulator_sources := $(wildcard vmm/memory/*.cpp vmm/emulator/*.cpp)

$(call debian_source,zydis-4.1.1,z/zydis/zydis_4.1.1.orig.tar.gz,\
    dcc31180a31e7f568d79d55f8181bd961981559a5666bf6fac43a69ad8b406bf)
$(call debian_source,zycore-1.5.2,z/zycore-c/zycore-c_1.5.2.orig.tar.gz,\
    828f2e2e502c4a339c53162b865afd13de80fdfa068a9ba18032e743243027ea)

zydis := $(CACHE)/src/zydis-4.1.1
zycore := $(CACHE)/src/zycore-1.5.2
zydis_unpacked := $(zydis)/.unpacked $(zycore)/.unpacked
zydis_flags := -isystem $(zydis)/include -isystem $(zycore)/include -DZYAN_NO_LIBC \
    -DZYDIS_STATIC_BUILD -DZYCORE_STATIC_BUILD -DZYDIS_DISABLE_ENCODER -DZYDIS_DISABLE_FORMATTER \
    -DZYDIS_DISABLE_AVX512 -DZYDIS_DISABLE_KNC $(hide_cache)

$(call c_library,zydis,$(zydis),Decoder DecoderData Register SharedData,vmm/emulator/decoder.cpp,\
    $(zydis_unpacked) vmm/emulator/zydis.mk)
endif
