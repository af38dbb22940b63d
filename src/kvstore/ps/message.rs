//! A message is a header in Protocol Buffers, and then perhaps keys, values and lengths, a frame each.

use std::io::{Read, Write};
use std::ops::Range;
use std::sync::Arc;

use mxide_runtime::Array;
use mxide_tensor::{Buffer, DType, OwnedTensor, Result, ensure, error};
use prost::Message as _;

use super::zmtp;

/// A header may hold a pickled optimizer.
const LONGEST_HEADER: usize = 64 << 20;
/// All that a node without an id may send is its address.
const LONGEST_ANONYMOUS: usize = 1 << 12;
/// Lengths are 32-bit.
pub const LONGEST_VALUES: usize = i32::MAX as usize;
/// What stands for a number that is not set.
pub const UNSET: i32 = i32::MAX;

#[derive(Clone, PartialEq, prost::Message)]
pub struct Member {
    #[prost(int32, required, tag = 1)]
    pub role: i32,
    #[prost(int32, required, tag = 2)]
    pub id: i32,
    #[prost(string, required, tag = 3)]
    pub host: String,
    #[prost(int32, required, tag = 4)]
    pub port: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Control {
    #[prost(int32, required, tag = 1)]
    pub kind: i32,
    #[prost(message, repeated, tag = 2)]
    pub members: Vec<Member>,
    #[prost(int32, tag = 3)]
    pub group: i32,
}

impl Control {
    pub const JOIN: i32 = 2;
    pub const BARRIER: i32 = 3;
    pub const RECEIPT: i32 = 4;
    pub const HEARTBEAT: i32 = 5;
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct Header {
    /// A [`Command`], or a [`Payload`] with an element type.
    #[prost(int32, required, tag = 1)]
    pub code: i32,
    /// A command's text. In a reply of ours, why the request was refused.
    #[prost(bytes = "vec", tag = 2)]
    pub body: Vec<u8>,
    #[prost(message, optional, tag = 3)]
    pub control: Option<Control>,
    #[prost(bool, tag = 4)]
    pub is_request: bool,
    #[prost(bool, tag = 5)]
    pub is_push: bool,
    #[prost(bool, tag = 6)]
    pub is_command: bool,
    #[prost(int32, required, tag = 7)]
    pub app: i32,
    /// What pairs a reply with its request.
    #[prost(int32, required, tag = 8)]
    pub ticket: i32,
    #[prost(int32, required, tag = 10)]
    pub customer: i32,
    #[prost(bool, tag = 12)]
    pub is_pull: bool,
}

impl Header {
    pub fn control(kind: i32, members: Vec<Member>) -> Self {
        Self { control: Some(Control { kind, members, group: 0 }), ..Self::default() }
    }
}

/// The commands that servers carry out themselves. The rest go to the front end.
pub struct Command;

impl Command {
    pub const OPTIMIZER: i32 = 0;
    pub const MULTI_PRECISION: i32 = 1;
    pub const STOP: i32 = 2;
    pub const SYNCHRONOUS: i32 = 3;
    pub const COMPRESSION: i32 = 4;
    pub const PROFILER: i32 = 5;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload {
    Dense,
    Rows,
    TwoBit,
}

impl Payload {
    /// Cantor's pairing of it with the type.
    pub fn code(self, dtype: DType) -> i32 {
        let sum = self as i32 + dtype.code();
        sum * (sum + 1) / 2 + dtype.code()
    }

    pub fn from_code(code: i32) -> Result<(Self, DType)> {
        let dtypes = (0..16).filter_map(|code| DType::from_code(code).ok());
        let mut pairs = dtypes.flat_map(|dtype| [Self::Dense, Self::Rows, Self::TwoBit].map(|kind| (kind, dtype)));
        pairs
            .find(|(kind, dtype)| kind.code(*dtype) == code)
            .ok_or_else(|| error!("the request type {code} is unknown"))
    }
}

/// Bytes to send.
pub enum Values {
    Shared(Arc<OwnedTensor>, Range<usize>),
    /// The sender holds the array's variable until the reply comes.
    Held(Array, Range<usize>),
    None,
}

impl Values {
    pub fn whole(tensor: impl Into<Arc<OwnedTensor>>) -> Self {
        let tensor = tensor.into();
        let all = 0..tensor.buffer.len();
        Self::Shared(tensor, all)
    }
}

pub struct Data<V> {
    pub keys: Vec<u64>,
    pub values: V,
    /// The bytes of each key, or nothing.
    pub lens: Vec<i32>,
}

pub struct Message<V> {
    pub header: Header,
    pub data: Option<Data<V>>,
}

pub type Incoming = Message<Buffer>;
pub type Outgoing = Message<Values>;

impl From<Header> for Outgoing {
    fn from(header: Header) -> Self {
        Self { header, data: None }
    }
}

impl Outgoing {
    pub fn write(&self, stream: &mut impl Write) -> Result<()> {
        let mut frame = |bytes: &[u8], has_more| -> Result<()> {
            zmtp::write_header(stream, bytes.len(), has_more)?;
            Ok(stream.write_all(bytes)?)
        };
        frame(&self.header.encode_to_vec(), self.data.is_some())?;
        let Some(Data { keys, values, lens }) = &self.data else { return Ok(()) };
        frame(bytemuck::cast_slice(keys), true)?;
        match values {
            Values::Shared(tensor, part) => frame(&tensor.buffer[part.clone()], !lens.is_empty()),
            Values::Held(array, part) => array.read_held(|tensor| frame(&tensor.bytes[part.clone()], !lens.is_empty())),
            Values::None => frame(&[], !lens.is_empty()),
        }?;
        if lens.is_empty() { Ok(()) } else { frame(bytemuck::cast_slice(lens), false) }
    }
}

fn numbers<T: bytemuck::Pod>(frame: &[u8], what: &str) -> Result<Vec<T>> {
    ensure!(frame.len().is_multiple_of(size_of::<T>()), "{} bytes are no whole number of {what}", frame.len());
    Ok(frame.chunks(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect())
}

impl Incoming {
    pub fn read(stream: &mut impl Read, is_from_member: bool) -> Result<Self> {
        let (header, has_data) =
            zmtp::read_frame(stream, if is_from_member { LONGEST_HEADER } else { LONGEST_ANONYMOUS })?;
        let header = Header::decode(&*header).map_err(|cause| error!("a header is malformed: {cause}"))?;
        if !has_data {
            return Ok(Self { header, data: None });
        }
        ensure!(is_from_member, "a node without an id sent data");
        let (keys, has_values) = zmtp::read_frame(stream, LONGEST_VALUES)?;
        ensure!(has_values && !keys.is_empty(), "a message has no keys or no values");
        let (keys, (values, has_lens)) = (numbers(&keys, "keys")?, zmtp::read_frame(stream, LONGEST_VALUES)?);
        let mut lens = Vec::new();
        if has_lens {
            let (frame, has_more) = zmtp::read_frame(stream, 4 * keys.len())?;
            lens = numbers(&frame, "lengths")?;
            ensure!(!has_more && lens.len() == keys.len(), "{} lengths do not fit {} keys", lens.len(), keys.len());
        }
        Ok(Self { header, data: Some(Data { keys, values, lens }) })
    }
}

/// Counts the messages in all that a peer sent, as a node would read them.
pub fn read_stream(mut bytes: &[u8]) -> Result<usize> {
    let is_from_member = super::address::id_of(&zmtp::read_greeting(&mut bytes)?).is_some();
    let mut count = 0;
    while !bytes.is_empty() {
        Incoming::read(&mut bytes, is_from_member)?;
        count += 1;
    }
    Ok(count)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stream(identity: &str) -> Vec<u8> {
        let mut bytes = Vec::new();
        zmtp::write_greeting(&mut bytes, "DEALER", identity).unwrap();
        let data = Some(Data { keys: vec![7], values: Values::None, lens: vec![0] });
        Outgoing { header: Header::default(), data }.write(&mut bytes).unwrap();
        bytes
    }

    #[test]
    fn cut_oversized_and_anonymous_messages_are_refused() {
        let whole = stream("ps9");
        assert_eq!(read_stream(&whole), Ok(1));
        assert!((0..whole.len()).all(|len| read_stream(&whole[..len]) != Ok(1)));
        let oversized = read_stream(&[&whole[..], b"\x02\0\0\0\x01\0\0\0\0"].concat());
        assert!(oversized.unwrap_err().to_string().contains("4294967296 bytes exceeds the limit"));
        assert!(read_stream(&stream("")).unwrap_err().to_string().contains("without an id"));
    }
}
