//! Memory that other processes map, as data loaders' workers do.

use mxide_sys::shared::{Memory, Ticket};

use crate::{Buffer, Error, Result};

impl Buffer {
    /// Zeros that can be shared.
    pub fn shared(len: usize) -> Result<Self> {
        let memory = Memory::new(len).map_err(|error| Error::from(error).within("cannot share memory"))?;
        Ok(Self::over(memory, len))
    }

    /// Maps what another process shared.
    ///
    /// # Safety
    /// As for [`Memory::open`].
    pub unsafe fn from_ticket(ticket: Ticket, len: usize) -> Result<Self> {
        // SAFETY: the caller's.
        let memory = unsafe { Memory::open(ticket, len) };
        let memory = memory.map_err(|error| Error::from(error).within("cannot open the shared memory"))?;
        Ok(Self::over(memory, len))
    }

    /// The id of the shared memory, if that is what this is.
    pub fn descriptor(&self) -> Option<i32> {
        Some(self.foreign_owner.as_ref()?.downcast_ref::<Memory>()?.id())
    }

    fn over(memory: Memory, len: usize) -> Self {
        // SAFETY: the memory was made or opened for this length, is aligned, and lasts until it is dropped.
        unsafe { Self::from_foreign(memory.start(), len, Box::new(memory)) }
    }
}
