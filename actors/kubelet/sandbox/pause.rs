//! The process that holds a pod's namespaces open. It needs no C library, so its image is this one small file.
//!
//! It ignores SIGCHLD, which makes the kernel reap the orphans of a shared process namespace, and then sleeps.
#![no_std]
#![no_main]

#[cfg(target_arch = "x86_64")]
core::arch::global_asm!(
    ".globl _start",
    "_start:",
    // rt_sigaction(SIGCHLD, &{SIG_IGN, 0, 0, 0}, NULL, 8)
    "push 0; push 0; push 0; push 1",
    "mov eax, 13; mov edi, 17; mov rsi, rsp; xor edx, edx; mov r10d, 8; syscall",
    // pause()
    "2: mov eax, 34; syscall; jmp 2b",
);

#[cfg(target_arch = "aarch64")]
core::arch::global_asm!(
    ".globl _start",
    "_start:",
    // rt_sigaction(SIGCHLD, &{SIG_IGN, 0, 0, 0}, NULL, 8)
    "mov x9, #1; stp xzr, xzr, [sp, #-16]!; stp x9, xzr, [sp, #-16]!",
    "mov x8, #134; mov x0, #17; mov x1, sp; mov x2, #0; mov x3, #8; svc #0",
    // ppoll(NULL, 0, NULL, NULL)
    "2: mov x8, #73; mov x0, #0; mov x1, #0; mov x2, #0; mov x3, #0; svc #0; b 2b",
);

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("Troupe's nodes run on x86_64 and aarch64");

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
