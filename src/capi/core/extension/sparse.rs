//! Runs a library's forward function on sparse arrays.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;

use mxide_graph::prelude::*;
use mxide_graph::{Operand, Outcome, SparseCall};
use mxide_tensor::sparse::cell_shape;
use mxide_tensor::{Format, SparseTensor, lock};

use super::columns::Tensors;
use super::compute::{Direction, State, Workspace, call};
use super::signature::Interface;

/// As many values as a library says that a sparse tensor will have.
fn blank(format: Format, spec: &Spec, count: c_int, starts: c_int) -> Result<SparseTensor> {
    let fits = count >= 0 && starts as usize == if format == Format::Csr { spec.shape[0] + 1 } else { 0 };
    ensure!(fits, "the library asked for {count} indices and {starts} row starts for a {format} {spec}");
    let lens = [starts, count].map(|len| OwnedTensor::zeroed(Spec::new([len as usize], DType::I64)));
    let indices = lens.into_iter().skip(2 - format.index_count()).collect::<Result<_>>()?;
    let values = OwnedTensor::zeroed(Spec::new(cell_shape(format, &spec.shape, count as usize), spec.dtype))?;
    SparseTensor::new(format, spec.clone(), values, indices)
}

pub unsafe extern "C" fn allocate(
    workspace: *mut c_void,
    output: c_int,
    count: c_int,
    starts: c_int,
    out_values: *mut *mut c_void,
    out_indices: *mut *mut i64,
    out_starts: *mut *mut i64,
) {
    // SAFETY: the library's contract.
    let Workspace { outputs, refusal, .. } = &mut *lock(unsafe { &*workspace.cast::<Mutex<Workspace>>() });
    let mut grant = || {
        let Some(Outcome::Sparse(tensor)) = outputs.get_mut(output as usize) else {
            bail!("the library asked for sparse storage for the dense output {output}");
        };
        *tensor = blank(tensor.format(), tensor.spec(), count, starts)?;
        let [values, starts, indices] = tensor.addresses();
        // SAFETY: the library's contract.
        unsafe { (*out_values, *out_indices) = (values.cast(), indices.cast()) };
        if tensor.format() == Format::Csr {
            // SAFETY: the library's contract.
            unsafe { *out_starts = starts.cast() };
        }
        Ok(())
    };
    *refusal = refusal.take().or(grant().err());
}

pub fn compute(
    signature: &Interface,
    state: Option<&State>,
    formats: &[Format],
    on: &SparseCall,
) -> Result<Vec<Outcome>> {
    ensure!(signature.mutated.is_empty(), NotImplemented: "it cannot both take sparse arrays and write to its inputs");
    let blank = |(spec, &format): (&Spec, &Format)| match format {
        Format::Dense => OwnedTensor::zeroed(spec.clone()).map(Outcome::Dense),
        _ => SparseTensor::zeros(format, spec.clone()).map(Outcome::Sparse),
    };
    let outputs: Vec<_> = on.outputs.iter().zip(formats).map(blank).collect::<Result<_>>()?;
    let (mut from, mut to, id) = (Tensors::default(), Tensors::default(), on.context.device.id());
    for &input in on.inputs {
        match input {
            Operand::Dense(dense) => from.push(dense, dense.bytes.as_ptr().cast_mut(), id),
            Operand::Sparse(sparse) => from.push_sparse(sparse, id),
        }
    }
    for output in &outputs {
        match output {
            Outcome::Dense(dense) => to.push(dense.view(), dense.buffer.address(), id),
            Outcome::Sparse(sparse) => to.push_sparse(sparse, id),
            Outcome::Patched { .. } => {}
        }
    }
    let workspace = Mutex::new(Workspace { outputs, ..Workspace::default() });
    call(signature, state, Direction::Forward, on.context, [&from, &to], &workspace)?;
    Ok(std::mem::take(&mut lock(&workspace).outputs))
}
