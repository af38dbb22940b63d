//! Sums arrays over all ranks. The caller holds their variables.

use mxide_runtime::Array;
use mxide_tensor::{DType, Format, Number, OwnedTensor, Result, SparseTensor, Spec, convert, with_number};

use super::library::Fold;
use super::link::Link;

/// The elements of one all-reduce. Small arrays share it and large ones fill it again and again, within a cache.
const BUCKET: usize = 1 << 18;

pub struct Sum {
    pub term: Array,
    pub total: Array,
}

pub fn all(link: &mut Link, sums: &[&Sum]) -> Result<()> {
    let (sparse, others): (Vec<&Sum>, Vec<&Sum>) = sums.iter().partition(|sum| sum.term.format().is_sparse());
    let of =
        |dtype| others.iter().copied().filter(|sum| sum.term.spec().dtype.as_number() == dtype).collect::<Vec<_>>();
    dense::<f32>(link, &of(DType::F32))?;
    dense::<f64>(link, &of(DType::F64))?;
    dense::<i64>(link, &of(DType::I64))?;
    sparse.into_iter().try_for_each(|sum| row_sparse(link, sum))
}

/// All are computed in `T`.
fn dense<T: Number>(link: &mut Link, sums: &[&Sum]) -> Result<()> {
    let (mut pieces, mut bucket) = (Vec::new(), Vec::<T>::with_capacity(BUCKET));
    for (index, &sum) in sums.iter().enumerate() {
        let (len, dtype, mut done) = (sum.term.shape().size(), sum.term.spec().dtype, 0);
        loop {
            let (start, count) = (bucket.len(), (len - done).min(BUCKET - bucket.len()));
            let bytes = done * dtype.size()..(done + count) * dtype.size();
            bucket.resize(start + count, T::ZERO);
            let slots = bytemuck::cast_slice_mut(&mut bucket[start..]);
            sum.term.read_held(|term| {
                convert(dtype, &term.bytes[bytes.clone()], T::DTYPE, slots);
                Ok(())
            })?;
            pieces.push((sum, bytes, start..start + count));
            done += count;
            if bucket.len() == BUCKET || (done == len && index + 1 == sums.len()) {
                bucket = link.all_reduce(Fold::Sum, bucket, false)?;
                for (sum, bytes, slots) in pieces.drain(..) {
                    let slots = bytemuck::cast_slice(&bucket[slots]);
                    sum.total.write_held(|total| {
                        convert(T::DTYPE, slots, total.dtype, &mut total.bytes[bytes]);
                        Ok(())
                    })?;
                }
                bucket.clear();
            }
            if done == len {
                break;
            }
        }
    }
    Ok(())
}

/// The ranks first pool their lists of rows, and then sum only those rows.
fn row_sparse(link: &mut Link, sum: &Sum) -> Result<()> {
    let (own, rank) = (sum.term.read_sparse_held(|term| Ok(term.indices().to_vec()))?, link.mpi.rank);
    let mut counts = vec![0; link.mpi.size];
    counts[rank] = own.len() as i64;
    let counts = link.all_reduce(Fold::Sum, counts, false)?;
    let mut rows = vec![0; counts.iter().sum::<i64>() as usize];
    rows[counts[..rank].iter().sum::<i64>() as usize..][..own.len()].copy_from_slice(&own);
    let mut rows = link.all_reduce(Fold::Sum, rows, false)?;
    rows.sort();
    rows.dedup();

    let mut values: OwnedTensor = sum.term.read_sparse_held(|term| term.at(&rows))?;
    with_number!(values.spec.dtype, T => {
        let totals = link.all_reduce(Fold::Sum, values.view().cast::<T>()?.into_owned(), false)?;
        values.view_mut().store(&totals);
    });
    let spec = Spec::new(sum.total.shape(), values.spec.dtype);
    sum.total.set_sparse_held(SparseTensor::from_cells(Format::RowSparse, spec, &rows, values)?)
}
