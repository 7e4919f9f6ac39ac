// A disk that tries the 16-bit modes, writes to itself, and reboots through the reset vector. It
// prints "ok: BEHAVIOUR" or "FAILED: BEHAVIOUR" through the BIOS.

#define SECTORS 8
#define LOCAL_APIC 0xfee00000
#define APIC_PRIORITY 0x80
#define UART_SCRATCH 0x3ff
#define NO_SUCH_MSR 0x12345678

#define CODE 0x08
#define DATA 0x10
#define FLAT 0x18
#define APIC 0x20
#define ROM 0x28

// Passes if the zero flag is set. In real mode, with DS = 0.
.macro check behaviour
    call report
    .asciz "\behaviour\r\n"
.endm

.macro descriptor base, limit, access, flags=0
    .word (\limit) & 0xffff, (\base) & 0xffff
    .byte (\base) >> 16 & 0xff, \access, (\limit) >> 16 | \flags, (\base) >> 24
.endm

.macro set_protection change, operand
    mov %cr0, %eax
    \change $\operand, %al
    mov %eax, %cr0
.endm

    .code16
    .text
    .globl start
start:
    mov $0x0200 + SECTORS - 1, %ax
    mov $2, %cx
    mov $0, %dh
    mov $rest, %bx
    int $0x13
    jnc rest
    int $0x18

    .org 510
    .word 0xaa55

rest:
    cmpb $0, has_rebooted
    je first_life
    cmp %ax, %ax
    check "a write outlasts a reboot through the reset vector"
    mov $0x604, %dx
    mov $0x3400, %ax  // ACPI's S5.
    out %ax, %dx

first_life:
    movl $on_tick, 4 * 0x1c
    mov $0x8600, %ax
    mov $3, %cx  // 197 ms.
    xor %dx, %dx
    cli
    int $0x15
    cmpb $1, has_ticked
    check "the timer ticks while the BIOS waits"

    movl $on_real_fault, 4 * 13
    mov $NO_SUCH_MSR, %ecx
    xor %bx, %bx
1:  rdmsr
    cmp $1b, %bx
    check "an exception in real mode has no error code"

    mov $0x40000000, %eax
    cpuid
    cmp $0x4b4d564b, %ebx
    check "CPUID works in real mode"

    movb $0x5a, 0
    mov $0x1234ffff, %esi
    mov $0x56780002, %ecx
    mov $UART_SCRATCH, %dx
    rep outsb
    in %dx, %al
    xor $0x5a, %al
    movzbl %al, %eax
    xor $0x12340001, %esi
    xor $0x56780000, %ecx
    or %esi, %eax
    or %ecx, %eax
    check "a port string wraps at 64 KiB"

    // Into 16-bit protected mode.
    cli
    lgdt gdt_pointer
    lidt idt_pointer
    set_protection or, 1
    ljmp $CODE, $1f
1:  mov $DATA, %ax
    mov %ax, %ss
    mov $APIC, %ax
    mov %ax, %gs
    mov $FLAT, %ax
    mov %ax, %fs

    mov $APIC_PRIORITY, %bx
    movl $0x10, %gs:(%bx)
    mov %gs:(%bx), %eax
    mov %eax, priority

    mov $NO_SUCH_MSR, %ecx
    xor %bx, %bx
protected_fault:
    rdmsr
    mov %bx, fault_address

    movb $0, has_ticked
    sti
    hlt
    cli

    mov 4 * 0x12, %ax
    mov %ax, stub_pointer
    mov $0x1234, %ax
    pushf
    lcall *stub_pointer
    mov %ax, stub_answer

    // And back, but FS keeps its 4 GiB.
    set_protection and, 0xfe
    ljmp $0, $1f
1:  lidt real_idt_pointer
    xor %ax, %ax
    mov %ax, %ss
    mov %ax, %fs

    cmpl $0x10, priority
    check "16-bit protected mode reaches a device"
    cmpw $protected_fault, fault_address
    check "an exception passes a 16-bit gate"
    cmpb $1, has_ticked
    check "an interrupt passes a 16-bit gate"
    cmpw $0x1234, stub_answer
    check "a stub does nothing in protected mode"

    sti
    hlt
    mov $LOCAL_APIC + APIC_PRIORITY, %esi
    xor %eax, %eax
    xchg %eax, %fs:(%esi)
    cmp $0x10, %eax
    check "big real mode reaches a device, after an interrupt and calls of the BIOS"

    mov $0x8700, %ax
    mov $256, %cx
    mov $move_table, %si
    int $0x15
    mov $0x200000, %esi
    cmpw $0xaa55, %fs:510(%esi)
    check "the BIOS copies to memory that big real mode can read"

    movb $1, has_rebooted
    mov $0x4300, %ax
    mov $0x80, %dl
    mov $last_sector_packet, %si
    int $0x13
    ljmp $0xffff, $0

report:
    mov $passed, %si
    jz 1f
    mov $failed, %si
1:  call print
    pop %si
    call print
    jmp *%si

print:
    lodsb
    test %al, %al
    jz 1f
    mov $0x0e, %ah
    int $0x10
    jmp print
1:  ret

on_protected_tick:
    mov $0x20, %al
    out %al, $0x20
on_tick:
    movb $1, has_ticked
    iret

// Both skip two bytes, and leave their address in BX.
on_protected_fault:
    pop %bx
on_real_fault:
    pop %bx
    lea 2(%bx), %ax
    push %ax
    iret

passed: .asciz "ok: "
failed: .asciz "FAILED: "

    .balign 8
gdt:
    .quad 0
    descriptor 0, 0xffff, 0x9b
    descriptor 0, 0xffff, 0x93
    descriptor 0, 0xfffff, 0x93, 0x80
    descriptor LOCAL_APIC, 0xfff, 0x93
    descriptor 0xf0000, 0xffff, 0x9b
idt:
    .fill 8, 8, 0
    .word on_protected_tick, CODE, 0x8600, 0
    .fill 4, 8, 0
    .word on_protected_fault, CODE, 0x8600, 0
move_table:
    .quad 0, 0
    descriptor 0x7c00, 0xffff, 0x93
    descriptor 0x200000, 0xffff, 0x93
    .quad 0, 0

gdt_pointer: .word idt - gdt - 1, gdt, 0
idt_pointer: .word move_table - idt - 1, idt, 0
real_idt_pointer: .word 0x3ff, 0, 0
stub_pointer: .word 0, ROM
last_sector_packet: .word 16, 1, has_rebooted, 0, SECTORS - 1, 0, 0, 0

priority: .long 0
fault_address: .word 0
stub_answer: .word 0
has_ticked: .byte 0

    .org (SECTORS - 1) * 512
has_rebooted:
    .fill 512
