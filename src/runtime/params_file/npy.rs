//! NumPy's `.npy` format: a header that is a Python literal, and then the elements.

use std::io::Read;

use mxide_kernels::strided::{self, Window};
use mxide_tensor::{DType, OwnedTensor, Result, Shape, Spec, bail, ensure, error};
use npyz::{Endianness, NpyHeader, Order, TypeChar};

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const LONGEST_HEADER: usize = 10_000;
/// The header of an array of numbers has at most four, and the parser's time doubles with each level of nesting.
const MOST_BRACKETS: usize = 6;

/// A file whose header has been read.
pub struct Npy<R> {
    header: NpyHeader,
    source: R,
    /// The most bytes that can follow.
    left: u64,
}

impl<R: Read> Npy<R> {
    pub fn new(mut source: R, len: u64) -> Result<Self> {
        let truncated = |_| error!("the data is truncated, in its .npy header");
        let mut start = vec![0; 12];
        source.read_exact(&mut start).map_err(truncated)?;
        let header_len = match start.strip_prefix(MAGIC) {
            Some(&[1, _, low, high, ..]) => 10 + usize::from(u16::from_le_bytes([low, high])),
            Some(&[_, _, a, b, c, d]) => 12 + u32::from_le_bytes([a, b, c, d]) as usize,
            _ => bail!("it is not in NumPy's .npy format"),
        };
        ensure!((12..=LONGEST_HEADER).contains(&header_len), "its .npy header claims {header_len} bytes");
        start.resize(header_len, 0);
        source.read_exact(&mut start[12..]).map_err(truncated)?;
        let brackets = start[10..].iter().filter(|byte| b"([{".contains(byte)).count();
        ensure!(brackets <= MOST_BRACKETS, "it holds records, which no array can");
        let header = NpyHeader::from_reader(&start[..])?;
        Ok(Self { header, source, left: len.saturating_sub(header_len as u64) })
    }

    /// The text in an array of one short string, as SciPy names a sparse format with.
    pub fn text(self) -> Result<String> {
        let mut bytes = Vec::new();
        self.source.take(64).read_to_end(&mut bytes)?;
        // The letters may be four bytes wide.
        bytes.retain(|&byte| byte != 0);
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    pub fn tensor(mut self) -> Result<OwnedTensor> {
        let stored = Stored::of(&self.header.dtype())?;
        let dims = self.header.shape().iter().map(|&dim| i64::try_from(dim).unwrap_or(i64::MAX));
        let mut spec = Spec::new(Shape::from_signed(dims.collect::<Vec<_>>())?, stored.dtype);
        spec.check()?;
        let is_by_columns = self.header.order() == Order::Fortran;
        if is_by_columns {
            spec.shape.reverse();
        }
        let (len, left) = (spec.shape.size() * stored.size, self.left);
        ensure!(len as u64 <= left, "the data is truncated: {len} more bytes are needed, but {left} are left");

        let mut tensor = OwnedTensor::new(spec)?;
        self.source.read_exact(&mut tensor.buffer[..len])?;
        // An archive compares its checksum at the end of a member.
        let _beyond = self.source.read(&mut [0])?;
        stored.convert(&mut tensor)?;
        if is_by_columns { transposed(&tensor) } else { Ok(tensor) }
    }
}

/// How elements are stored, and the type that they become.
struct Stored {
    kind: TypeChar,
    size: usize,
    is_big_endian: bool,
    dtype: DType,
}

impl Stored {
    fn of(described: &npyz::DType) -> Result<Self> {
        let unsupported = || error!("its element type {} is not one that an array can have", described.descr());
        let plain = match described {
            npyz::DType::Plain(plain) => plain,
            npyz::DType::Record(fields) if fields.len() == 1 && fields[0].name == "bfloat16" => {
                let bits = Self::of(&fields[0].dtype).ok().filter(|bits| bits.size == 2).ok_or_else(unsupported)?;
                return Ok(Self { dtype: DType::BF16, ..bits });
            }
            _ => return Err(unsupported()),
        };
        let (kind, size) = (plain.type_char(), plain.size_field() as usize);
        let dtype = match (kind, size) {
            (TypeChar::Bool, 1) => DType::Bool,
            (TypeChar::Float, 2) => DType::F16,
            (TypeChar::Float, 4) => DType::F32,
            (TypeChar::Float, 8) => DType::F64,
            (TypeChar::Uint, 1) => DType::U8,
            (TypeChar::Int, 1) => DType::I8,
            // The 1.9 front ends have no type for int16 or the wide unsigned ones, so those take one that holds them.
            (TypeChar::Int, 2 | 4) | (TypeChar::Uint, 2) => DType::I32,
            (TypeChar::Int, 8) | (TypeChar::Uint, 4 | 8) => DType::I64,
            _ => return Err(unsupported()),
        };
        Ok(Self { kind, size, is_big_endian: plain.endianness() == Endianness::Big, dtype })
    }

    /// Turns the stored bytes, at the start of the tensor's buffer, into its elements.
    fn convert(&self, tensor: &mut OwnedTensor) -> Result<()> {
        let (count, width) = (tensor.spec.shape.size(), self.dtype.size());
        let bytes = &mut *tensor.buffer;
        if self.is_big_endian {
            bytes[..count * self.size].chunks_exact_mut(self.size).for_each(<[u8]>::reverse);
        }
        if self.size < width {
            // From the end, no element is overwritten before it has moved.
            for index in (0..count).rev() {
                bytes.copy_within(index * self.size..(index + 1) * self.size, index * width);
                let (low, high) = bytes[index * width..][..width].split_at_mut(self.size);
                let is_negative = self.kind == TypeChar::Int && low[self.size - 1] >= 0x80;
                high.fill(if is_negative { 0xFF } else { 0 });
            }
        }
        if (self.kind, self.size) == (TypeChar::Uint, 8) {
            let fits = tensor.view().data::<i64>().iter().all(|&value| value >= 0);
            ensure!(fits, "it has a uint64 that int64 cannot hold");
        }
        Ok(())
    }
}

fn transposed(tensor: &OwnedTensor) -> Result<OwnedTensor> {
    let order: Vec<_> = (0..tensor.spec.shape.len()).rev().collect();
    let mut result = OwnedTensor::new(Spec::new(tensor.spec.shape.permuted(&order), tensor.spec.dtype))?;
    if !result.buffer.is_empty() {
        let window = Window::whole(&tensor.spec.shape).permute(&order);
        strided::gather_tensor(tensor.view(), &window, &mut result.view_mut());
    }
    Ok(result)
}
