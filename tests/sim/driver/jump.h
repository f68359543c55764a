#pragma once

// Exports the function `name`, which jumps through the hidden pointer `slot` (both are strings).
// It needs no signature, and gives the function an address other than its implementation's.
#if defined(__x86_64__)
#define GPUSIM_JUMP_THROUGH(slot) "jmp *" slot "(%rip)\n"
#elif defined(__aarch64__)
#define GPUSIM_JUMP_THROUGH(slot) "adrp x16, " slot "\nldr x16, [x16, :lo12:" slot "]\nbr x16\n"
#endif

#define GPUSIM_EXPORT_JUMP(name, slot)                                                    \
  asm(".pushsection .text\n.p2align 4\n.globl " name "\n.type " name ", %function\n" name \
      ":\n" GPUSIM_JUMP_THROUGH(slot) ".size " name ", .-" name "\n.popsection")
