// dlsym answers RTLD_NEXT and RTLD_DEFAULT by its return address, so only a jump keeps the caller.
// Names that start with "cu" or "nv" go to gpucap_route_dlsym, which returns an answer, or else a
// function to jump to.

        .text
        .globl  dlsym
        .type   dlsym, %function
        .p2align 4
dlsym:
        .cfi_startproc
#if defined(__x86_64__)
        endbr64
        movq    gpucap_next_dlsym(%rip), %rdx
        testq   %rdx, %rdx
        jz      2f
        movzbl  (%rsi), %eax
        cmpb    $0x63, %al
        je      1f
        cmpb    $0x6e, %al
        jne     3f
        cmpb    $0x76, 1(%rsi)
        je      2f
        jmp     *%rdx
1:      cmpb    $0x75, 1(%rsi)
        je      2f
3:      jmp     *%rdx
2:      movq    (%rsp), %rdx
        subq    $24, %rsp
        .cfi_adjust_cfa_offset 24
        movq    %rdi, (%rsp)
        movq    %rsi, 8(%rsp)
        call    gpucap_route_dlsym
        movq    (%rsp), %rdi
        movq    8(%rsp), %rsi
        addq    $24, %rsp
        .cfi_adjust_cfa_offset -24
        testq   %rdx, %rdx
        jnz     3b
        ret
#elif defined(__aarch64__)
        hint    34  // bti c
        adrp    x16, gpucap_next_dlsym
        ldr     x16, [x16, :lo12:gpucap_next_dlsym]
        cbz     x16, 2f
        ldrb    w9, [x1]
        cbz     w9, 3f
        ldrh    w9, [x1]
        mov     w10, 0x7563
        cmp     w9, w10
        mov     w10, 0x766e
        ccmp    w9, w10, 4, ne
        b.eq    2f
3:      br      x16
2:      stp     x29, x30, [sp, -32]!
        .cfi_adjust_cfa_offset 32
        .cfi_offset x29, -32
        .cfi_offset x30, -24
        mov     x29, sp
        stp     x0, x1, [sp, 16]
        mov     x2, x30
        bl      gpucap_route_dlsym
        mov     x16, x1
        mov     x9, x0
        ldp     x0, x1, [sp, 16]
        ldp     x29, x30, [sp], 32
        .cfi_adjust_cfa_offset -32
        .cfi_restore x29
        .cfi_restore x30
        cbnz    x16, 3b
        mov     x0, x9
        ret
#else
#error "gpucap supports x86-64 and aarch64"
#endif
        .cfi_endproc
        .size   dlsym, . - dlsym

        .section .note.GNU-stack, "", %progbits
