//! The `.params` format, in every version that MXNet wrote. Numbers are little-endian.
//!
//! ```text
//! file:  u64 0x112, u64 0, u64 count, arrays, u64 count, names (each u64 length, bytes)
//! array: [u32 magic], [i32 storage type], shape, i32 device type, i32 device id, i32 dtype, elements
//! sparse: magic, storage type, shape of the values, shape, device, dtype, each index array's dtype and shape,
//!         values, index arrays
//! shape: u32 rank, then i64 dimensions (u32 in version 0, which has no magic)
//! ```
//!
//! MXNet 2.0 saves NumPy's formats instead, which are read too.

mod npy;
mod npz;

use std::io::{BufReader, Cursor, Read, Seek, Write};
use std::path::Path;

use mxide_graph::file_kind::{FileKind, START_LEN};
use mxide_tensor::{
    DType, Device, Format, MAX_RANK, OwnedTensor, Result, Shape, SparseTensor, Spec, TryCollect, TryGrow, bail, ensure,
    error, fallible,
};

use crate::{Array, files};

const LIST_MAGIC: u64 = 0x112;
const VERSION_1: u32 = 0xF993_FAC8;
/// Adds the storage type.
const VERSION_2: u32 = 0xF993_FAC9;
/// Has NumPy's shape semantics.
const VERSION_3: u32 = 0xF993_FACA;

/// The shape semantics that a reader accepts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Semantics {
    Legacy,
    Numpy,
    Either,
}

/// The arrays, where `None` is an empty one, and a name for each or for none.
pub type Contents = (Vec<Option<Array>>, Vec<String>);

pub fn save(path: &Path, arrays: &[Option<Array>], names: &[&str], numpy: bool) -> Result<()> {
    files::save(path, |file| {
        [LIST_MAGIC, 0, arrays.len() as u64].iter().try_for_each(|word| file.write_all(&word.to_le_bytes()))?;
        arrays.iter().try_for_each(|array| write_array(file, array.as_ref(), numpy))?;
        file.write_all(&(names.len() as u64).to_le_bytes())?;
        for name in names.iter().map(|name| mxide_tensor::names::to_bytes(name)) {
            file.write_all(&[&(name.len() as u64).to_le_bytes(), &*name].concat())?;
        }
        Ok(())
    })
}

fn write_words(file: &mut dyn Write, words: &[i32]) -> Result<()> {
    Ok(words.iter().try_for_each(|word| file.write_all(&word.to_le_bytes()))?)
}

fn write_shape(file: &mut dyn Write, shape: &[usize]) -> Result<()> {
    write_words(file, &[shape.len() as i32])?;
    Ok(shape.iter().try_for_each(|&dim| file.write_all(&(dim as i64).to_le_bytes()))?)
}

pub fn write_array(file: &mut dyn Write, array: Option<&Array>, numpy: bool) -> Result<()> {
    let magic = if numpy { VERSION_3 } else { VERSION_2 } as i32;
    let Some(array) = array else { return write_words(file, &[magic, 0, if numpy { -1 } else { 0 }]) };
    let write_spec = |file: &mut dyn Write| {
        // Version 2 takes a rank of 0 for an empty array.
        write_shape(file, if array.shape().is_empty() && !numpy { &[1] } else { array.shape() })?;
        write_words(file, &[array.device().kind(), array.device().id(), array.spec().dtype.code()])
    };
    write_words(file, &[magic, array.format() as i32])?;
    if !array.format().is_sparse() {
        write_spec(file)?;
        return array.read(|tensor| Ok(file.write_all(tensor.bytes)?));
    }
    array.read_sparse(|sparse| {
        // What could not be loaded is not saved.
        sparse.check()?;
        let indices = (0..array.format().index_count()).map(|which| sparse.index_array(which));
        let indices: Vec<_> = indices.collect::<Result<_>>()?;
        write_shape(file, sparse.values().shape)?;
        write_spec(file)?;
        for part in &indices {
            write_words(file, &[part.dtype.code()])?;
            write_shape(file, part.shape)?;
        }
        Ok([sparse.values()].iter().chain(&indices).try_for_each(|part| file.write_all(part.bytes))?)
    })
}

pub fn load(path: &Path, semantics: Semantics) -> Result<Contents> {
    files::while_unchanged(path, || {
        let (mut file, len) = files::open(path)?;
        let read = || {
            if let Some(len) = len {
                return read_any(&mut BufReader::new(file), len, semantics);
            }
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            from_bytes(&bytes, semantics)
        };
        read().map_err(|error| error.within(format_args!("cannot load {}", path.display())))
    })
}

pub fn from_bytes(bytes: &[u8], semantics: Semantics) -> Result<Contents> {
    read_any(&mut Cursor::new(bytes), bytes.len() as u64, semantics)
}

trait Seekable: Read + Seek {}

impl<T: Read + Seek> Seekable for T {}

fn read_any(source: &mut dyn Seekable, len: u64, semantics: Semantics) -> Result<Contents> {
    let mut start = Vec::new();
    source.take(START_LEN as u64).read_to_end(&mut start)?;
    source.rewind()?;
    let mut named = match start[..] {
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => npz::read(source, len)?,
        _ if start.starts_with(npy::MAGIC) => {
            vec![(String::new(), Array::holding(npy::Npy::new(source, len)?.tensor()?, Device::CPU))]
        }
        _ => {
            let contents = Reader { source, left: len, semantics }.contents();
            return contents.map_err(|error| FileKind::explain(error, &start, |kind| kind == FileKind::Params));
        }
    };
    // A list is saved under the names arr_0, arr_1 and so on, and a single array under none.
    let is_list = named.iter().enumerate().all(|(index, (name, _))| name.is_empty() || *name == format!("arr_{index}"));
    let names = named.iter_mut().filter(|_| !is_list).map(|(name, _)| std::mem::take(name)).try_vec()?;
    let arrays = named.into_iter().map(|(_, array)| match semantics {
        // Classic arrays have at least one dimension.
        Semantics::Legacy if array.shape().is_empty() => array.reshaped([1].into()).map(Some),
        _ => Ok(Some(array)),
    });
    Ok((arrays.try_values()?, names))
}

/// Reads what [`write_array`] wrote. An array goes back to its GPU, if that is there, since Python copies by this.
pub fn array_from_bytes(mut bytes: &[u8], semantics: Semantics) -> Result<Option<Array>> {
    Reader { left: bytes.len() as u64, source: &mut bytes, semantics }.array_on(|saved_on| {
        let gpu = saved_on.filter(|device| device.is_gpu());
        gpu.and_then(|gpu| crate::available(gpu).ok()).unwrap_or(Device::CPU)
    })
}

struct Reader<'a> {
    source: &'a mut dyn Read,
    left: u64,
    semantics: Semantics,
}

impl Reader<'_> {
    /// Refuses a length that the data cannot hold, before anything is allocated for it.
    fn reserve(&mut self, bytes: u64) -> Result<usize> {
        ensure!(bytes <= self.left, "the data is truncated: {bytes} more bytes are needed, but {} are left", self.left);
        self.left -= bytes;
        Ok(bytes as usize)
    }

    fn number<T: bytemuck::Pod>(&mut self) -> Result<T> {
        let mut number = T::zeroed();
        self.reserve(size_of::<T>() as u64)?;
        self.source.read_exact(bytemuck::bytes_of_mut(&mut number))?;
        Ok(number)
    }

    fn contents(&mut self) -> Result<Contents> {
        let [magic, _, count] = self.number::<[u64; 3]>()?;
        ensure!(magic == LIST_MAGIC, "invalid NDArray file format: it starts with {magic:#x}, not {LIST_MAGIC:#x}");
        // The count may be false, so the list grows as arrays are found.
        let mut arrays = Vec::new();
        for index in 0..count {
            let array = self.array().map_err(|error| error.within(format_args!("array {index} of {count}")))?;
            arrays.try_push(array)?;
        }
        let name_count = self.number::<u64>()?;
        ensure!(name_count == 0 || name_count == count, "there are {name_count} names for {count} arrays");
        Ok((arrays, (0..name_count).map(|_| self.name()).try_values()?))
    }

    fn name(&mut self) -> Result<String> {
        let len = self.number()?;
        let mut bytes = fallible::filled(0, self.reserve(len)?)?;
        self.source.read_exact(&mut bytes)?;
        // A byte that is not UTF-8 becomes four, in a string that doubles as it grows.
        fallible::ensure_room(8 * bytes.len())?;
        Ok(mxide_tensor::names::from_bytes(&bytes).into())
    }

    /// `None` for an unknown rank.
    fn shape(&mut self, rank: i32, is_version_0: bool) -> Result<Option<Shape>> {
        ensure!((-1..=MAX_RANK as i32).contains(&rank), "invalid NDArray format: an array claims {rank} dimensions");
        let dim = |_| if is_version_0 { self.number::<u32>().map(i64::from) } else { self.number::<i64>() };
        let shape = Shape::from_signed((0..rank).map(dim).collect::<Result<Vec<_>>>()?)?;
        Ok((rank >= 0 && shape.is_known()).then_some(shape))
    }

    fn known_shape(&mut self) -> Result<Shape> {
        let rank = self.number()?;
        self.shape(rank, false)?.ok_or_else(|| error!("a sparse array has a part of unknown shape"))
    }

    fn tensor(&mut self, spec: Spec) -> Result<OwnedTensor> {
        spec.check()?;
        self.reserve(spec.bytes() as u64)?;
        let mut tensor = OwnedTensor::new(spec)?;
        self.source.read_exact(&mut tensor.buffer)?;
        Ok(tensor)
    }

    /// The device is ignored: what a GPU saved must load without one.
    fn array(&mut self) -> Result<Option<Array>> {
        self.array_on(|_| Device::CPU)
    }

    fn array_on(&mut self, choose: impl FnOnce(Option<Device>) -> Device) -> Result<Option<Array>> {
        let magic = self.number::<u32>()?;
        match (self.semantics, magic == VERSION_3) {
            (Semantics::Legacy, true) => bail!("it was saved with NumPy shape semantics; load it under np_shape(True)"),
            (Semantics::Numpy, false) => {
                bail!("it was saved without NumPy shape semantics; load it under np_shape(False)")
            }
            _ => {}
        }
        let is_version_0 = !(VERSION_1..=VERSION_3).contains(&magic);
        let storage = if magic == VERSION_2 || magic == VERSION_3 { self.number::<i32>()? } else { 0 };
        let format = Format::from_code(if storage == -1 { 0 } else { storage })?;
        let stored_shape = format.is_sparse().then(|| self.known_shape()).transpose()?;
        let rank = if is_version_0 { magic as i32 } else { self.number()? };
        let Some(shape) = self.shape(rank, is_version_0)?.filter(|_| rank > 0 || magic == VERSION_3) else {
            return Ok(None);
        };
        let [kind, id, dtype] = self.number::<[i32; 3]>()?;
        let device = choose(Device::new(kind, id).ok());
        let spec = Spec::new(shape, DType::from_code(dtype)?);
        Ok(Some(match stored_shape {
            Some(stored_shape) => Array::sparse(self.sparse(format, spec, stored_shape)?, device),
            None if device.is_gpu() => Array::copy_of(self.tensor(spec)?.view(), device)?,
            None => Array::holding(self.tensor(spec)?, device),
        }))
    }

    fn sparse(&mut self, format: Format, spec: Spec, stored_shape: Shape) -> Result<SparseTensor> {
        let index_spec = |_| Ok(Spec { dtype: DType::from_code(self.number()?)?, shape: self.known_shape()? });
        let index_specs: Vec<_> = (0..format.index_count()).map(index_spec).collect::<Result<_>>()?;
        let values = self.tensor(Spec::new(stored_shape, spec.dtype))?;
        let index_arrays: Vec<_> = index_specs.into_iter().map(|spec| self.tensor(spec)).collect::<Result<_>>()?;
        checked_sparse(format, spec, values, index_arrays)
    }
}

fn checked_sparse(
    format: Format,
    spec: Spec,
    values: OwnedTensor,
    index_arrays: Vec<OwnedTensor>,
) -> Result<SparseTensor> {
    // MXNet leaves out the row starts of a matrix that was never written.
    if index_arrays.iter().all(|indices| indices.buffer.is_empty()) && values.buffer.is_empty() {
        return SparseTensor::zeros(format, spec);
    }
    let sparse = SparseTensor::new(format, spec, values, index_arrays)?;
    sparse.check()?;
    Ok(sparse)
}
