use std::fmt;
use std::str::FromStr;

use crate::{Error, Result, ensure, error};

/// Where an array lives; MXNet calls it a context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Device {
    kind: i32,
    id: i32,
}

const GPU: i32 = 2;
const PINNED: i32 = 3;
const SHARED: i32 = 5;
const KINDS: [(i32, &str); 4] = [(1, "cpu"), (GPU, "gpu"), (PINNED, "cpu_pinned"), (SHARED, "cpu_shared")];

impl Device {
    pub const CPU: Self = Self { kind: 1, id: 0 };
    pub const GPU: Self = Self { kind: GPU, id: 0 };
    pub const SHARED: Self = Self { kind: SHARED, id: 0 };

    /// From the C API's `dev_type` and `dev_id`. A negative id means the first device.
    pub fn new(kind: i32, id: i32) -> Result<Self> {
        ensure!(KINDS.iter().any(|known| known.0 == kind), "unknown device type {kind}: 1 is the CPU and 2 a GPU");
        Ok(Self { kind, id: id.max(0) })
    }

    pub fn kind(self) -> i32 {
        self.kind
    }

    pub fn id(self) -> i32 {
        self.id
    }

    pub fn is_gpu(self) -> bool {
        self.kind == GPU
    }

    /// Whether other processes can map this device's memory.
    pub fn is_shared(self) -> bool {
        self.kind == SHARED
    }

    pub fn is_pinned(self) -> bool {
        self.kind == PINNED
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = KINDS.iter().find(|known| known.0 == self.kind).map_or("?", |known| known.1);
        write!(f, "{name}({})", self.id)
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = || error!("{text:?} is not a device such as cpu(0)");
        let (name, id) = text.trim().strip_suffix(')').and_then(|text| text.split_once('(')).ok_or_else(invalid)?;
        match (KINDS.iter().find(|known| known.1 == name), id.parse()) {
            (Some(&(kind, _)), Ok(id)) => Self::new(kind, id),
            _ => Err(invalid()),
        }
    }
}
