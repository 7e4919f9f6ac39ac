# The compilers, and the flags of ring 3. The tree's own build and the SDK share them.

TOOLCHAIN ?= gcc
CROSS_COMPILE ?=
llvm_tool = $(firstword $(shell command -v $1-$(or $2,19) || command -v $1) $1-$(or $2,19))

ifeq ($(TOOLCHAIN),gcc)
  HOST_CXX ?= g++
  TARGET_CXX ?= $(CROSS_COMPILE)g++
  target_link := -Wl,--no-warn-rwx-segments -flto-partition=one
  # The kernel's fast paths never return, yet GCC would save registers for their callers.
  kernel_convention := $(addprefix -fcall-used-,rbx r12 r13 r14 r15)
else ifeq ($(TOOLCHAIN),clang)
  HOST_CXX ?= $(call llvm_tool,clang++)
  TARGET_CXX ?= $(HOST_CXX) $(if $(CROSS_COMPILE),--target=$(notdir $(CROSS_COMPILE:-=)))
  HOST_CXX := $(HOST_CXX)
  target_link := -fuse-ld=lld
else
  $(error TOOLCHAIN is "$(TOOLCHAIN)"; write TOOLCHAIN=gcc or TOOLCHAIN=clang)
endif

language := -std=c++2b -Wall -Wextra -Wshadow -Wvla -Werror -Wno-missing-field-initializers
common := -g -I. -Iinclude -ffile-prefix-map="$$PWD"=.
freestanding := -O2 -flto -ffreestanding -fno-pie -fno-exceptions -fno-rtti \
    -fno-threadsafe-statics -fno-asynchronous-unwind-tables -fcf-protection=none \
    -fstack-protector-strong -mstack-protector-guard=global -mno-sse -mno-mmx -mno-red-zone \
    -ffunction-sections -fdata-sections -U_FORTIFY_SOURCE
static := -nostdlib -static -Wl,--gc-sections,--build-id=none,-z,noexecstack \
    -Wl,-z,max-page-size=4096 $(target_link)

cxx.user = $(TARGET_CXX)
flags.user := $(common) $(freestanding)
link.user := $(static)
