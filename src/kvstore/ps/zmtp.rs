//! ZeroMQ's framing (ZMTP 3.0, without security) on a TCP stream.
//!
//! A ZeroMQ library would hide that a peer has gone, and allocate whatever a frame claims.

use std::io::{Read, Write};

use mxide_tensor::{Buffer, Result, ensure, error};

const MORE: u8 = 1;
const LONG: u8 = 2;
const COMMAND: u8 = 4;
const LONGEST_COMMAND: usize = 1024;

pub fn write_header(stream: &mut impl Write, len: usize, has_more: bool) -> Result<()> {
    write_flags(stream, if has_more { MORE } else { 0 }, len)
}

fn write_flags(stream: &mut impl Write, flags: u8, len: usize) -> Result<()> {
    Ok(match u8::try_from(len) {
        Ok(len) => stream.write_all(&[flags, len]),
        Err(_) => stream.write_all(&[flags | LONG]).and_then(|()| stream.write_all(&(len as u64).to_be_bytes())),
    }?)
}

fn read_any(stream: &mut impl Read, longest: usize) -> Result<(u8, Buffer)> {
    let (mut flags, mut len) = ([0], [0; 8]);
    stream.read_exact(&mut flags)?;
    stream.read_exact(&mut len[if flags[0] & LONG == 0 { 7 } else { 0 }..])?;
    let (flags, len) = (flags[0], u64::from_be_bytes(len));
    let longest = if flags & COMMAND == 0 { longest } else { LONGEST_COMMAND };
    ensure!(flags < 8, "a frame has the unknown flags {flags:#x}");
    ensure!(len <= longest as u64, "a frame of {len} bytes exceeds the limit of {longest}");
    let mut body = Buffer::new(len as usize)?;
    stream.read_exact(&mut body)?;
    Ok((flags, body))
}

/// The next frame of a message, and whether more follow.
pub fn read_frame(stream: &mut impl Read, longest: usize) -> Result<(Buffer, bool)> {
    loop {
        let (flags, body) = read_any(stream, longest)?;
        if flags & COMMAND == 0 {
            return Ok((body, flags & MORE != 0));
        }
    }
}

pub fn write_greeting(stream: &mut impl Write, socket_type: &str, identity: &str) -> Result<()> {
    let mut greeting = b"\xff\0\0\0\0\0\0\0\x01\x7f\x03\0NULL".to_vec();
    greeting.resize(64, 0);
    let mut ready = b"\x05READY".to_vec();
    for (name, value) in [("Socket-Type", socket_type), ("Identity", identity)] {
        ready.extend(
            [&[name.len() as u8], name.as_bytes(), &(value.len() as u32).to_be_bytes(), value.as_bytes()].concat(),
        );
    }
    write_flags(&mut greeting, COMMAND, ready.len())?;
    Ok(stream.write_all(&[greeting, ready].concat())?)
}

/// Returns the peer's identity, which may be empty.
pub fn read_greeting(stream: &mut impl Read) -> Result<Vec<u8>> {
    let mut greeting = [0; 64];
    stream.read_exact(&mut greeting)?;
    let is_known = greeting[0] == 0xff && greeting[10] >= 3 && greeting[12..].starts_with(b"NULL\0");
    ensure!(is_known, "the peer does not speak ZMTP 3 without security");
    let (flags, ready) = read_any(stream, LONGEST_COMMAND)?;
    let identity = ready.strip_prefix(b"\x05READY").filter(|_| flags & COMMAND != 0).and_then(find_identity);
    identity.map(<[u8]>::to_vec).ok_or_else(|| error!("the peer's READY command is malformed"))
}

fn find_identity(mut properties: &[u8]) -> Option<&[u8]> {
    while let Some((&len, rest)) = properties.split_first() {
        let (name, rest) = rest.split_at_checked(len.into())?;
        let (len, rest) = rest.split_first_chunk()?;
        let (value, rest) = rest.split_at_checked(u32::from_be_bytes(*len) as usize)?;
        if name.eq_ignore_ascii_case(b"Identity") {
            return Some(value);
        }
        properties = rest;
    }
    Some(&[])
}
