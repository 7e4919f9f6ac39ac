/* From the boot loader, or from a start-up IPI, to 64-bit C++. Until paging is on, EBP holds the
 * image's physical address and all else is relative to it. */
#include "kernel/x86/macros.inc"

#define OFFSET(symbol) (symbol - KERNEL_BASE)
#define BOOT_CODE_32 0x08
#define TABLE 0x03
#define LARGE_PAGE 0x83

/* Multiboot2, section 3.1. */
    .section .multiboot, "a"
    .balign 8
header:
    .long 0xe85250d6, 0, header_end - header, -(0xe85250d6 + header_end - header)
    .long 6, 8                                      /* Page-aligned modules. */
    .long 10, 24, 0x200000, 0xffffffff, 0x200000, 2 /* Relocatable: bounds, alignment, high. */
    .long 0, 8
header_end:

    .text
    .code32
function boot_entry
    cli
    cld
    lea 8(%ebx), %esp       /* The boot information's reserved word is the only stack there is. */
    call 1f
1:  pop %ebp
    sub $OFFSET(1b), %ebp
    lea OFFSET(boot_stack_top)(%ebp), %esp
    mov %eax, %edi
    mov %ebx, %esi

    mov $0x80000001, %eax
    cpuid
    not %edx
    test $(1 << 29 | 1 << 20), %edx     /* Long mode and NX. */
    jnz refuse_cpu

    /* The first 4 GiB one to one and again at 512 GiB, the image at KERNEL_BASE, and room for the
     * pool below it. */
.macro link table, index, target
    lea OFFSET(\target) + TABLE(%ebp), %eax
    mov %eax, OFFSET(\table) + 8 * \index(%ebp)
.endm
    link boot_pml4, 0, boot_low_pointers
    link boot_pml4, 1, boot_low_pointers
    link boot_pml4, 511, boot_high_pointers
    link boot_high_pointers, 509, boot_pool_directory
    link boot_high_pointers, 510, boot_image_directory
    .irp index, 0, 1, 2, 3
        link boot_low_pointers, \index, (boot_low_directories + 4096 * \index)
    .endr
    lea LARGE_PAGE(%ebp), %eax
    mov %eax, OFFSET(boot_image_directory)(%ebp)
    mov $LARGE_PAGE, %eax
    lea OFFSET(boot_low_directories)(%ebp), %ecx
2:  mov %eax, (%ecx)
    add $8, %ecx
    add $0x200000, %eax
    jnc 2b

    add %ebp, OFFSET(boot_gdt_pointer) + 2(%ebp)
    add %ebp, OFFSET(long_mode_pointer)(%ebp)
    lgdt OFFSET(boot_gdt_pointer)(%ebp)
    mov $OFFSET(first_cpu), %ebx

/* Goes on at the offset in EBX. */
enable_long_mode:
    mov $SELECTOR_KERNEL_DATA, %eax
    mov %eax, %ds
    mov %eax, %ss
    mov $(1 << 5), %eax                 /* CR4.PAE */
    mov %eax, %cr4
    lea OFFSET(boot_pml4)(%ebp), %eax
    mov %eax, %cr3
    mov $0xc0000080, %ecx               /* EFER: LME and NXE */
    mov $(1 << 8 | 1 << 11), %eax
    xor %edx, %edx
    wrmsr
    mov $0x80000011, %eax               /* CR0: PG, ET and PE; caches on */
    mov %eax, %cr0
    ljmp *OFFSET(long_mode_pointer)(%ebp)

refuse_cpu:
    lea OFFSET(refusal)(%ebp), %esi
    mov $0xb8000, %edi                  /* VGA's text, if the screen is in that mode. */
1:  mov $0x3fd, %dx                     /* COM1, as the boot loader left it. */
    mov $100000, %ecx
2:  in %dx, %al
    test $0x20, %al
    loopz 2b
    mov $0x3f8, %dx
    lodsb
    out %al, %dx
    cmp $0x20, %al
    jb 4f
    mov $0x1f, %ah                      /* White on blue. */
    stosw
4:  cmpb $0, (%esi)
    jne 1b
3:  hlt
    jmp 3b

    .code64
long_mode:
    xor %eax, %eax
    .irp name, ds, es, fs, gs
        mov %eax, %\name
    .endr
    mov %ebx, %ebx
    add $KERNEL_BASE, %rbx
    jmp *%rbx

first_cpu:
    mov $boot_stack_top, %rsp
    mov %esi, %esi
    mov %ebp, %edx
    call start_kernel

other_cpu:
    xor %edi, %edi
    xchg %rdi, starting_cpu(%rip)       /* Null if the first CPU has stopped waiting. */
    test %rdi, %rdi
    jz halt_forever
    mov CPU_STACK_TOP(%rdi), %rsp
    call start_other_cpu

/* Copied to a page below 1 MiB. The addresses in it are made physical after the copy. */
    .section .rodata
    .code16
    .global trampoline, trampoline_addresses, trampoline_end
trampoline:
    cli
    mov %cs:trampoline_addresses + 4 - trampoline, %ebp
    mov $OFFSET(other_cpu), %ebx
    lgdtl %cs:1f - trampoline
    mov $0x11, %eax
    mov %eax, %cr0
    ljmpl *%cs:2f - trampoline
    .balign 4
    .word 0
1:  .word boot_gdt_end - boot_gdt - 1
trampoline_addresses:
    .long OFFSET(boot_gdt)
    .long 0                             /* The image. */
2:  .long OFFSET(enable_long_mode)
    .word BOOT_CODE_32
trampoline_end:

refusal:
    .asciz "\r\n[kernel] panic: the CPU lacks 64-bit mode, or the firmware has turned NX off\r\n"

    .data
    .balign 8
boot_gdt:
    .quad 0, 0x00cf9b000000ffff, 0x00af9b000000ffff, 0x00cf93000000ffff
boot_gdt_end:
boot_gdt_pointer:
    .word boot_gdt_end - boot_gdt - 1
    .long OFFSET(boot_gdt)
long_mode_pointer:
    .long OFFSET(long_mode)
    .word SELECTOR_KERNEL_CODE

    .bss
    .balign 4096
    .global boot_pml4, boot_pool_directory
    .irp name, boot_pml4, boot_low_pointers, boot_high_pointers, boot_image_directory, boot_pool_directory
\name:
        .skip 4096
    .endr
boot_low_directories:
    .skip 4 * 4096
    .skip 4 * 4096
boot_stack_top:
