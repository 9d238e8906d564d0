#include "nic/memory/short_copy.h"

#include <ucontext.h>

#include <cstdint>

namespace tailrace::nic {

#if defined(__x86_64__)

// Whole words from the front, then one that ends at the last byte. It uses no stack.
asm(R"(
  .pushsection .text
  .globl tailrace_short_copy, tailrace_short_copy_failed
  .hidden tailrace_short_copy, tailrace_short_copy_failed
  .type tailrace_short_copy, @function
  .p2align 4
tailrace_short_copy:
  .cfi_startproc
  xor %ecx, %ecx
  sub $8, %rdx
  jb 3f
  je 2f
1:mov (%rsi,%rcx), %rax
  mov %rax, (%rdi,%rcx)
  add $8, %rcx
  cmp %rdx, %rcx
  jb 1b
2:mov (%rsi,%rdx), %rax
  mov %rax, (%rdi,%rdx)
  mov $1, %eax
  ret
3:add $8, %rdx
  jz 5f
4:movzbl (%rsi,%rcx), %eax
  mov %al, (%rdi,%rcx)
  inc %rcx
  cmp %rdx, %rcx
  jb 4b
5:mov $1, %eax
  ret
tailrace_short_copy_failed:
  xor %eax, %eax
  ret
  .cfi_endproc
  .size tailrace_short_copy, . - tailrace_short_copy
  .popsection
)");

extern "C" __attribute__((visibility("hidden"))) void tailrace_short_copy_failed();

bool fail_short_copy(void* context) {
  greg_t& next = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP];
  const auto exit = reinterpret_cast<intptr_t>(tailrace_short_copy_failed);
  if (next < reinterpret_cast<intptr_t>(tailrace_short_copy) || next >= exit) return false;
  next = exit;
  return true;
}

#else

bool fail_short_copy(void*) { return false; }

#endif

}  // namespace tailrace::nic
