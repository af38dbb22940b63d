//! A thread's floating-point mode: how it rounds, and what it makes of subnormal numbers.

#[cfg(target_arch = "x86_64")]
mod register {
    use std::arch::asm;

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
        // from `read`.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use std::arch::asm;

    /// Exceptions are recorded in another register.
    pub const STATUS: u64 = 0;

    pub fn read() -> u64 {
        let word;
        // SAFETY: any program may read FPCR, and doing so has no effect.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nomem, nostack, preserves_flags)) };
        word
    }

    pub fn write(word: u64) {
        // SAFETY: any program may write FPCR. Every word here came from `read`.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack, preserves_flags)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod register {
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
