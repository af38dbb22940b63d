//! How a gradient goes into its array.

use mxide_tensor::{Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Write,
    Add,
}

impl Request {
    /// From the C API's `OpReqType`, where 0 asks for nothing.
    pub fn from_code(code: u32) -> Result<Option<Self>> {
        match code {
            0 => Ok(None),
            1 | 2 => Ok(Some(Self::Write)),
            3 => Ok(Some(Self::Add)),
            _ => bail!("unknown gradient request {code}"),
        }
    }

    pub fn from_name(name: &str) -> Result<Option<Self>> {
        match name {
            "null" => Ok(None),
            "write" => Ok(Some(Self::Write)),
            "add" => Ok(Some(Self::Add)),
            _ => bail!("grad_req {name:?} is none of null, write and add"),
        }
    }
}
