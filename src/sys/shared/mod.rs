//! Memory that other processes can map, as a data loader's workers do with their batches.
//!
//! The owner gives out a [`Ticket`] of two integers, and another process opens it. MXNet's front ends decide the rest:
//!
//! | system | the id is | the front end |
//! | --- | --- | --- |
//! | Linux | a descriptor | sends a copy of the descriptor, and opens the copy |
//! | macOS | part of a name | sends the integers, and may free the array before they are opened |
//! | Windows | a handle in the owner | does the same |
//!
//! So on the last two, a ticket keeps the memory until it is opened, and can be opened once.

#[cfg(target_os = "linux")]
mod descriptor;
#[cfg(windows)]
mod handle;
// It needs only POSIX, so Linux tests it too.
#[cfg(any(target_os = "macos", all(unix, test)))]
mod named;

#[cfg(target_os = "linux")]
pub use descriptor::{Memory, ticket};
#[cfg(windows)]
pub use handle::{Memory, ticket};
#[cfg(target_os = "macos")]
pub use named::{Memory, ticket};

#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub process: i32,
    pub id: i32,
}

impl Ticket {
    fn from_here(id: i32) -> Self {
        Self { process: std::process::id() as i32, id }
    }
}

fn check_len(held: usize, needed: usize) -> std::io::Result<()> {
    if held < needed {
        return Err(std::io::Error::other(format!(
            "the shared memory holds {held} bytes, but the array needs {needed}"
        )));
    }
    Ok(())
}

/// What holds wherever a ticket keeps the memory.
#[cfg(test)]
macro_rules! test_tickets {
    () => {
        #[test]
        fn each_ticket_keeps_the_memory_until_it_is_opened() {
            let memory = Memory::new(100).unwrap();
            // SAFETY: each byte lies in memory that is alive, and no ticket is opened again while it is valid.
            unsafe {
                memory.start().add(99).write(7);
                let tickets = [ticket(memory.id()).unwrap(), ticket(memory.id()).unwrap()];
                drop(memory);
                let first = Memory::open(tickets[0], 100).unwrap();
                assert_eq!(first.start().add(99).replace(8), 7);
                drop(first);

                let refusal = Memory::open(tickets[1], 1 << 20).err().unwrap();
                assert!(refusal.to_string().contains("but the array needs 1048576"), "{refusal}");
                let second = Memory::open(tickets[1], 100).unwrap();
                assert_eq!(second.start().add(99).read(), 8);
                drop(second);
                assert!(Memory::open(tickets[1], 100).is_err(), "the memory is never freed");
            }
        }
    };
}
#[cfg(test)]
use test_tickets;
