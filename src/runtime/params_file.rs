//! The `.params` format, in every version that MXNet wrote. Numbers are little-endian.
//!
//! ```text
//! file:  u64 0x112, u64 0, u64 count, arrays, u64 count, names (each u64 length, bytes)
//! array: [u32 magic], [i32 storage type], shape, i32 device type, i32 device id, i32 dtype, elements
//! shape: u32 rank, then i64 dimensions (u32 in version 0, which has no magic)
//! ```

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::path::Path;

use mxide_tensor::{DType, Device, MAX_RANK, OwnedTensor, Result, Shape, Spec, bail, ensure, error};

use crate::{Array, files};

const LIST_MAGIC: u64 = 0x112;
const VERSION_1: u32 = 0xF993_FAC8;
/// Adds the storage type.
const VERSION_2: u32 = 0xF993_FAC9;
/// Has NumPy's shape semantics.
const VERSION_3: u32 = 0xF993_FACA;
const ROW_SPARSE: i32 = 1;
const CSR: i32 = 2;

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
        Ok(names
            .iter()
            .try_for_each(|name| file.write_all(&[&(name.len() as u64).to_le_bytes(), name.as_bytes()].concat()))?)
    })
}

pub fn write_array(file: &mut dyn Write, array: Option<&Array>, numpy: bool) -> Result<()> {
    let words =
        |file: &mut dyn Write, words: &[i32]| words.iter().try_for_each(|word| file.write_all(&word.to_le_bytes()));
    let magic = if numpy { VERSION_3 } else { VERSION_2 } as i32;
    let Some(array) = array else { return Ok(words(file, &[magic, 0, if numpy { -1 } else { 0 }])?) };
    // Version 2 takes a rank of 0 for an empty array.
    let shape = if array.shape().is_empty() && !numpy { &[1].into() } else { array.shape() };
    words(file, &[magic, 0, shape.len() as i32])?;
    shape.iter().try_for_each(|&dim| file.write_all(&(dim as i64).to_le_bytes()))?;
    words(file, &[array.device().kind(), array.device().id(), array.spec().dtype.code()])?;
    array.read(|tensor| Ok(file.write_all(tensor.bytes)?))
}

pub fn load(path: &Path, semantics: Semantics) -> Result<Contents> {
    let local = files::local_path(path)?;
    let read = || {
        let mut file = File::open(local)?;
        let metadata = file.metadata()?;
        if metadata.is_file() {
            return Reader { source: &mut BufReader::new(file), left: metadata.len(), semantics }.contents();
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        from_bytes(&bytes, semantics)
    };
    read().map_err(|error| error.within(format_args!("cannot load {}", path.display())))
}

pub fn from_bytes(mut bytes: &[u8], semantics: Semantics) -> Result<Contents> {
    Reader { left: bytes.len() as u64, source: &mut bytes, semantics }.contents()
}

/// Reads what [`write_array`] wrote.
pub fn array_from_bytes(mut bytes: &[u8], semantics: Semantics) -> Result<Option<Array>> {
    Reader { left: bytes.len() as u64, source: &mut bytes, semantics }.array()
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
        let array = |index| self.array().map_err(|error| error.within(format_args!("array {index} of {count}")));
        let arrays = (0..count).map(array).collect::<Result<_>>()?;
        let name_count = self.number::<u64>()?;
        ensure!(name_count == 0 || name_count == count, "there are {name_count} names for {count} arrays");
        Ok((arrays, (0..name_count).map(|_| self.name()).collect::<Result<_>>()?))
    }

    fn name(&mut self) -> Result<String> {
        let len = self.number()?;
        let mut bytes = vec![0; self.reserve(len)?];
        self.source.read_exact(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into())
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

    fn array(&mut self) -> Result<Option<Array>> {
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
        ensure!((-1..=CSR).contains(&storage), "unknown storage type {storage}");
        let stored_shape = (storage > 0).then(|| self.known_shape()).transpose()?;
        let rank = if is_version_0 { magic as i32 } else { self.number()? };
        let Some(shape) = self.shape(rank, is_version_0)?.filter(|_| rank > 0 || magic == VERSION_3) else {
            return Ok(None);
        };
        // The device is ignored: what a GPU saved must load without one.
        let [_, _, dtype] = self.number::<[i32; 3]>()?;
        let spec = Spec::new(shape, DType::from_code(dtype)?);
        let tensor = match stored_shape {
            Some(stored_shape) => self.sparse_as_dense(storage, spec, stored_shape)?,
            None => self.tensor(spec)?,
        };
        Ok(Some(Array::holding(tensor, Device::CPU)))
    }

    /// The indices' specs come first, then the values, then the indices.
    fn sparse_as_dense(&mut self, storage: i32, spec: Spec, stored_shape: Shape) -> Result<OwnedTensor> {
        let index_spec = |_| Ok(Spec { dtype: DType::from_code(self.number()?)?, shape: self.known_shape()? });
        let index_specs: Vec<_> = (0..storage).map(index_spec).collect::<Result<_>>()?;
        let values = self.tensor(Spec::new(stored_shape, spec.dtype))?;
        let indices = index_specs.into_iter().map(|spec| Ok(self.tensor(spec)?.view().cast::<i64>()?.into_owned()));
        let indices: Vec<_> = indices.collect::<Result<_>>()?;
        spec.check()?;
        ensure!(!spec.shape.is_empty(), "a sparse array has no dimensions");
        let (rows, columns, element) = (spec.shape[0], spec.shape.size_of(1..), spec.dtype.size());
        let checked = |index: i64, len: usize| {
            usize::try_from(index)
                .ok()
                .filter(|&index| index < len)
                .ok_or_else(|| error!("sparse index {index} is out of range"))
        };
        let row_of = |entry: usize| indices[0].partition_point(|&start| start <= entry as i64) as i64 - 1;
        let run = if storage == ROW_SPARSE { columns * element } else { element };
        let mut dense = OwnedTensor::zeroed(spec)?;
        for (entry, (&index, values)) in
            indices[storage as usize - 1].iter().zip(values.buffer.chunks_exact(run.max(1))).enumerate()
        {
            let at = if storage == ROW_SPARSE {
                checked(index, rows)?
            } else {
                checked(row_of(entry), rows)? * columns + checked(index, columns)?
            };
            dense.buffer[at * run..][..run].copy_from_slice(&values[..run]);
        }
        Ok(dense)
    }
}
