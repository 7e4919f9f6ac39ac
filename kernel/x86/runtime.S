/* What the compiler may call on its own. */
#include "kernel/x86/macros.inc"

    .text

function memcpy
    mov %rdi, %rax
    mov %rdx, %rcx
    shr $3, %rcx
    rep movsq
    mov %edx, %ecx
    and $7, %ecx
    rep movsb
    ret

function memset
    mov %rdi, %r8
    movzbl %sil, %esi
    movabs $0x0101010101010101, %rax
    imul %rsi, %rax
    mov %rdx, %rcx
    shr $3, %rcx
    rep stosq
    mov %edx, %ecx
    and $7, %ecx
    rep stosb
    mov %r8, %rax
    ret

function __stack_chk_fail
    mov $smashed, %rdi
    jmp panic_from_assembly

function __cxa_pure_virtual
    ud2

    .section .rodata
smashed:
    .asciz "a kernel stack was overwritten"

    .data
    .balign 8
    .global __stack_chk_guard
__stack_chk_guard:
    .quad 0
