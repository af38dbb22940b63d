//! A thread's floating-point mode: how it rounds, and what it makes of subnormal numbers.

use std::marker::PhantomData;

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

    /// MXCSR's "flush to zero", for results, and "denormals are zero", for operands.
    pub const FLUSH: u64 = 1 << 15 | 1 << 6;
    /// The bits that record which exceptions have happened. They are no part of the mode.
    pub const STATUS: u64 = 0x3f;

    pub fn read() -> u64 {
        let mut word = 0u32;
        // SAFETY: the instruction writes four bytes, which is the size of `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word.into()
    }

    pub fn write(word: u64) {
        let word = word as u32;
        // SAFETY: the instruction reads the four bytes of `word`. It faults on a reserved bit, but every word here came
        // from `read`, with at most `FLUSH` added, which all x86-64 processors have.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    /// FPCR's "flush to zero", for both operands and results.
    pub const FLUSH: u64 = 1 << 24;
    /// Exceptions are recorded in another register.
    pub const STATUS: u64 = 0;

    pub fn read() -> u64 {
        let word;
        // SAFETY: any program may read FPCR, and doing so has no effect.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nomem, nostack, preserves_flags)) };
        word
    }

    pub fn write(word: u64) {
        // SAFETY: any program may write FPCR. Every word here came from `read`, with at most `FLUSH` added.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack, preserves_flags)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
    pub const FLUSH: u64 = 0;
    pub const STATUS: u64 = 0;

    pub fn read() -> u64 {
        0
    }

    pub fn write(_word: u64) {}
}

#[derive(Clone, Copy)]
pub struct FloatMode(u64);

impl FloatMode {
    pub fn current() -> Self {
        Self(register::read() & !register::STATUS)
    }

    /// Makes it this thread's mode.
    pub fn adopt(self) {
        let old = register::read();
        let new = self.0 | (old & register::STATUS);
        // Writing the register stalls the processor, and reading it does not.
        if new != old {
            register::write(new);
        }
    }
}

/// While this lives, subnormal numbers count as zero on this thread, and in the parallel loops that it starts.
///
/// It does nothing on processors other than x86-64 and AArch64. The compiler does not know of the mode, and may fold
/// constants, or move arithmetic on registers across either end. So put the guard around a whole kernel, which reads its
/// operands from memory and writes its results there, and let no memory's safety depend on a subnormal result.
#[must_use = "the mode is restored when the guard is dropped"]
pub struct FlushSubnormals {
    previous: FloatMode,
    /// A mode belongs to one thread, so the guard cannot be sent to another.
    _thread: PhantomData<*const ()>,
}

impl FlushSubnormals {
    #[allow(clippy::new_without_default, reason = "a default value should not change the thread's state")]
    pub fn new() -> Self {
        let previous = FloatMode::current();
        FloatMode(previous.0 | register::FLUSH).adopt();
        Self { previous, _thread: PhantomData }
    }
}

impl Drop for FlushSubnormals {
    fn drop(&mut self) {
        self.previous.adopt();
    }
}
