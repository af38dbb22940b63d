//! Keeps the workers' copies of a value alike.
//!
//! Each worker runs its own optimizer, and those may differ: in a batch size, in random numbers, or in how a processor
//! rounds. So the workers compare checksums after each update, and where those differ all take worker 0's value, as
//! they would take a server's. The caller holds the arrays' variables.

use mxide_runtime::Array;
use mxide_tensor::{Result, SparseTensor};

use super::fingerprint;
use super::library::Fold;
use super::link::Link;
use super::sums::{self, Sum};

pub struct Replica {
    pub value: Array,
    /// The row-sparse gradient of the update, if it had one. Only its rows are compared, as the rest may be vast.
    pub gradient: Option<Array>,
}

impl Replica {
    fn checksum(&self) -> Result<i64> {
        let rows_of = |gradient: &Array| gradient.read_sparse_held(|gradient| Ok(gradient.indices().to_vec()));
        let rows = self.gradient.as_ref().map(rows_of).transpose()?;
        if self.value.format().is_sparse() {
            return self.value.read_sparse_held(|value| match &rows {
                Some(rows) => Ok(fingerprint(&value.at(rows)?.buffer[..])),
                None => Ok(fingerprint((value.indices(), value.values().bytes))),
            });
        }
        self.value.read_held(|value| {
            let Some(rows) = &rows else { return Ok(fingerprint(value.bytes)) };
            let len = value.shape.size_of(1..) * value.dtype.size();
            let row = |&row: &i64| value.bytes.get(row as usize * len..(row as usize + 1) * len);
            Ok(fingerprint(rows.iter().map(row).collect::<Vec<_>>()))
        })
    }

    fn clear(&self) -> Result<()> {
        if self.value.format().is_sparse() {
            return self.value.set_sparse_held(SparseTensor::zeros(self.value.format(), self.value.spec().clone())?);
        }
        self.value.write_held(|value| {
            value.bytes.fill(0);
            Ok(())
        })
    }
}

pub fn align(link: &mut Link, replicas: &[&Replica]) -> Result<()> {
    if replicas.is_empty() {
        return Ok(());
    }
    // The least of a number and of its negative show whether all gave the same.
    let mut ballot = Vec::new();
    for replica in replicas {
        let checksum = replica.checksum()?;
        ballot.extend([checksum, -checksum]);
    }
    let votes = link.all_reduce(Fold::Least, ballot, false)?;

    // A sum to which only worker 0 adds anything is a broadcast.
    let mut broadcasts = Vec::new();
    for (replica, &[least, negated_most]) in replicas.iter().zip(votes.as_chunks().0) {
        if least == -negated_most {
            continue;
        }
        if link.mpi.rank > 0 {
            replica.clear()?;
        }
        broadcasts.push(Sum { term: replica.value.clone(), total: replica.value.clone() });
    }
    sums::all(link, &broadcasts.iter().collect::<Vec<_>>())
}
