/* Ways into the kernel from ring 3, and the slow way back. Interrupts stay off in the kernel. */
#include "kernel/x86/macros.inc"

    .text

/* The hypercalls up to 5 get their arguments, and RIP, RSP and RBP, as C++ arguments. None of the
 * handlers returns. */
function syscall_entry
    swapgs
    mov %rsp, %r11
    mov %gs:CPU_STACK_TOP, %rsp
    cmp $1, %rax
    ja 2f
    mov %r11, %r8
    mov %rbp, %r9
    je 1f
    call handle_call
1:  call handle_reply
2:  cmp $5, %rax
    ja 6f
    mov %r11, %r8
    mov %rbp, %r9
    je 5f
    cmp $3, %rax
    je 3f
    ja 4f
    call handle_up
3:  call handle_down
4:  call handle_recall
5:  call handle_read_state
6:  .irp name, rbp, r11, rcx, r10, r9, r8, rdx, rsi, rdi, rax   /* A HypercallFrame. */
        push %\name
    .endr
    mov %rsp, %rdi
    call handle_hypercall

    .balign TRAP_STUB_SIZE
function trap_stubs
    .set vector, 0
    .rept 256
        .balign TRAP_STUB_SIZE
        .if vector == 1
            jmp debug_entry
        .elseif vector == 2
            jmp nmi_entry
        .else
            /* These vectors come with an error code: 8, 10 to 14, 17, 21, 29 and 30. */
            .if vector >= 32
                push $0
            .elseif ((0x60227d00 >> vector) & 1) == 0
                push $0
            .endif
            push $vector
            jmp trap_entry
        .endif
        .set vector, vector + 1
    .endr

/* MOV SS delays a debug trap past a SYSCALL or INT, into the kernel's first instruction. This runs
 * on a stack of its own and drops such a trap. */
debug_entry:
    testb $3, 8(%rsp)
    jz 1f
    push $0
    push $1
    jmp trap_entry
1:  iretq

/* An NMI can arrive anywhere, so this touches nothing. It is how a panic stops other CPUs. */
nmi_entry:
    cmpb $0, stopping(%rip)
    je 1f
    push %rax
    mov %cr8, %rax          /* Raised by a CPU that is stopping already. */
    test %eax, %eax
    pop %rax
    jz stop_this_cpu
1:  iretq

function halt_forever
    cli
    hlt
    jmp halt_forever

/* Completes a TrapFrame. handle_trap returns only to the kernel. */
trap_entry:
    sub $128, %rsp
    store_registers
    push $2                 /* Clears DF, and AC, which would turn SMAP off. */
    popfq
    testb $3, 152(%rsp)
    jz 1f
    swapgs
1:  lfence                  /* No speculation with the wrong GS. */
    mov %rsp, %rdi
    push %rdi               /* The frame has 23 words, and C++ wants an even number. */
    call handle_trap
    pop %rdi
    load_registers
    add $144, %rsp
    iretq

/* resume_user(const Registers*) */
function resume_user
    mov %gs:CPU_STACK_TOP, %rsp
    push $SELECTOR_USER_DATA
    push REGISTERS_RSP(%rdi)
    push REGISTERS_RFLAGS(%rdi)
    push $SELECTOR_USER_CODE
    push REGISTERS_RIP(%rdi)
    mov %rdi, %rsp
    load_registers
    mov %gs:CPU_STACK_TOP, %rsp
    sub $40, %rsp
    swapgs
    iretq

/* Overwrites the return predictor, which IBPB leaves alone on some CPUs. */
function fill_return_stack
    .rept 32
        call 1f
        int3
1:
    .endr
    add $32 * 8, %rsp
    lfence
    ret
