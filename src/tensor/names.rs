//! Names as strings, although MXNet lets them be any bytes.
//!
//! A byte that is not UTF-8 becomes one of the last 128 characters for private use, and is a byte again on the way out.
//! Where a name holds such a character itself, its four bytes are escaped in the same way, so every name comes back.

use std::borrow::Cow;
use std::path::PathBuf;

/// The character that stands for a byte is this plus the byte, which is at least 0x80.
const ESCAPE_BASE: u32 = 0x10_FF00;
/// How all those characters start in UTF-8.
const ESCAPE_LEAD: u8 = 0xF4;

fn escaped(byte: u8) -> char {
    char::from_u32(ESCAPE_BASE + u32::from(byte)).expect("it is at most the last character")
}

fn unescaped(character: char) -> Option<u8> {
    let byte = u32::from(character).checked_sub(ESCAPE_BASE)? as u8;
    (!byte.is_ascii()).then_some(byte)
}

pub fn from_bytes(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(name) = str::from_utf8(bytes)
        && !bytes.contains(&ESCAPE_LEAD)
    {
        return name.into();
    }
    let mut name = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match unescaped(character) {
                Some(_) => name.extend(character.encode_utf8(&mut [0; 4]).bytes().map(escaped)),
                None => name.push(character),
            }
        }
        name.extend(chunk.invalid().iter().copied().map(escaped));
    }
    name.into()
}

pub fn to_bytes(name: &str) -> Cow<'_, [u8]> {
    if !name.as_bytes().contains(&ESCAPE_LEAD) {
        return name.as_bytes().into();
    }
    let mut bytes = Vec::with_capacity(name.len());
    for character in name.chars() {
        match unescaped(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    bytes.into()
}

/// The file that a parameter names.
pub fn to_path(name: &str) -> PathBuf {
    mxide_sys::text::from_bytes(&to_bytes(name)).into_owned().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back() {
        let escape = from_bytes(b"\xE9").into_owned();
        for bytes in [b"caf\xE9", b"\xFF\x80\xF4\x8F", "größe".as_bytes(), escape.as_bytes(), "\u{10FF00}".as_bytes()]
        {
            assert_eq!(to_bytes(&from_bytes(bytes)), bytes);
        }
        assert_eq!(from_bytes("größe".as_bytes()), "größe");
    }
}
