/* What C++ and assembly must agree on. */
#pragma once

#define KERNEL_BASE 0xffffffff80000000

/* SYSRET dictates the order of the user selectors. Their values are the ones that guests commonly
 * use, so that STAR seldom has to be switched around a guest. */
#define SELECTOR_KERNEL_CODE 0x10
#define SELECTOR_KERNEL_DATA 0x18
#define SELECTOR_USER_DATA 0x2b
#define SELECTOR_USER_CODE 0x33

/* Offsets in Cpu, which GS points to while the kernel runs. */
#define CPU_SELF 0
#define CPU_STACK_TOP 8
#define CPU_CURRENT 16 /* For the profiler, which tells threads apart by it. */

/* Offsets in Registers. */
#define REGISTERS_RSP 32
#define REGISTERS_RIP 128
#define REGISTERS_RFLAGS 136

#define TRAP_STUB_SIZE 16
