//! A zip of `.npy` files: NumPy's `.npz`, and MXNet 2.0's `.params`. A sparse array is a folder of parts, as in SciPy.

use std::io::{Read, Seek};

use mxide_tensor::{
    Device, Error, Format, MAX_RANK, OwnedTensor, Result, Shape, SparseTensor, Spec, TryGrow, bail, ensure, error,
};
use rustc_hash::FxHashSet;
use zip::ZipArchive;

use super::npy::Npy;
use crate::Array;

/// The most that deflate can shrink data by. Members that claim more in all are false, or share their bytes.
const BEST_COMPRESSION: u64 = 1032;
const SPARSE_PARTS: [&str; 5] = ["format.npy", "shape.npy", "data.npy", "indices.npy", "indptr.npy"];

/// The arrays and their names, in the order of the archive.
pub fn read(source: impl Read + Seek, len: u64) -> Result<Vec<(String, Array)>> {
    let zip = ZipArchive::new(source).map_err(|cause| error!("the zip archive is truncated or damaged: {cause}"))?;
    let mut archive = Archive { zip, allowance: len.saturating_mul(BEST_COMPRESSION) };
    let members = archive.members()?;
    let sparse_folders = sparse_folders(&members);
    let mut arrays = Vec::new();
    for member in &members {
        let (folder, part) = split(member);
        if !sparse_folders.contains(folder) {
            let name = member.strip_suffix(".npy");
            let name = name.ok_or_else(|| error!("it is a zip archive, but of {member:?} rather than .npy files"))?;
            arrays.try_push((name.into(), Array::holding(archive.tensor(member)?, Device::CPU)))?;
        } else if part == "format.npy" {
            let name = folder.trim_end_matches('/');
            let sparse = archive.sparse(folder).map_err(|error| error.within(format_args!("array {name:?}")))?;
            arrays.try_push((name.into(), Array::sparse(sparse, Device::CPU)))?;
        }
    }
    Ok(arrays)
}

/// A member's folder, with its slash, and its own name.
fn split(member: &str) -> (&str, &str) {
    member.split_at(member.rfind('/').map_or(0, |slash| slash + 1))
}

fn sparse_folders(members: &[String]) -> FxHashSet<&str> {
    let all: FxHashSet<_> = members.iter().map(|member| split(member)).collect();
    let is_sparse = |folder: &&str| SPARSE_PARTS[..3].iter().all(|&part| all.contains(&(*folder, part)));
    all.iter().map(|&(folder, _)| folder).filter(is_sparse).collect()
}

struct Archive<R> {
    zip: ZipArchive<R>,
    /// How many more bytes the members may claim.
    allowance: u64,
}

impl<R: Read + Seek> Archive<R> {
    fn members(&mut self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for name in self.zip.file_names() {
            names.push(name.map_err(std::io::Error::from)?.to_string());
        }
        names.retain(|name| !name.ends_with('/'));
        Ok(names)
    }

    fn open<T>(&mut self, member: &str, read: impl FnOnce(Npy<&mut dyn Read>) -> Result<T>) -> Result<T> {
        let open = || {
            let mut file = self.zip.by_name(member).map_err(std::io::Error::from)?;
            let len = file.size();
            ensure!(len <= self.allowance, "it claims {len} bytes, which the archive cannot hold");
            self.allowance -= len;
            read(Npy::new(&mut file as &mut dyn Read, len)?)
        };
        open().map_err(|error: Error| error.within(member))
    }

    fn tensor(&mut self, member: &str) -> Result<OwnedTensor> {
        self.open(member, |npy| npy.tensor())
    }

    fn sparse(&mut self, folder: &str) -> Result<SparseTensor> {
        let [format, shape, data, indices, indptr] = SPARSE_PARTS.map(|part| format!("{folder}{part}"));
        let (format, index_members) = match self.open(&format, |npy| npy.text())?.as_str() {
            "csr" => (Format::Csr, vec![indptr, indices]),
            "row_sparse" => (Format::RowSparse, vec![indices]),
            other => bail!("its sparse format is {other:?}, but only csr and row_sparse can be loaded"),
        };
        let dims = self.tensor(&shape)?;
        ensure!(dims.spec.shape.size() <= MAX_RANK, "it claims {} dimensions", dims.spec.shape.size());
        let shape = Shape::from_signed(dims.view().cast::<i64>()?.into_owned())?;
        let values = self.tensor(&data)?;
        let spec = Spec::new(shape, values.spec.dtype);
        spec.check()?;
        let index_arrays = index_members.iter().map(|member| self.tensor(member)).collect::<Result<_>>()?;
        super::checked_sparse(format, spec, values, index_arrays)
    }
}
