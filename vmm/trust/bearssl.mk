# A program that has vmm/trust/sha256.cpp also links $(bearssl_objects.FLAVOUR).
$(call debian_source,bearssl-0.6,b/bearssl/bearssl_0.6+dfsg.1.orig.tar.xz,\
    102a625bd8f6155260867a50c508df8d8c3f796985dd744df1a68e5cd1a79004)

bearssl := $(CACHE)/src/bearssl-0.6

# Its shortcut for x86 reads words at any alignment, which C does not allow.
bearssl_flags := -isystem $(bearssl)/inc -DBR_LE_UNALIGNED=0 $(hide_cache)

$(call c_library,bearssl,$(bearssl),hash/sha2small codec/dec32be codec/enc32be,\
    vmm/trust/sha256.cpp,$(bearssl)/.unpacked vmm/trust/bearssl.mk)
