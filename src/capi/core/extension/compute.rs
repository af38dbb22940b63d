//! Runs a library's forward or backward function on tensors.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::sync::Mutex;

use mxide_graph::Outcome;
use mxide_graph::prelude::*;
use mxide_tensor::{Buffer, Device, Error, lock};

use super::abi::Address;
use super::columns::{CPU, NarrowShapes, Tensors, with_pairs};
use super::library::Library;
use super::signature::Interface;

/// The object behind a stateful operator, which one call at a time may use.
pub struct State(&'static Library, Mutex<Address>);

impl State {
    pub fn new(signature: &Interface, device: Device, inputs: &[Spec]) -> Result<Self> {
        let (library, create, mut state) = (signature.definition.library, signature.definition.create_state, 0);
        let shapes = NarrowShapes::new(inputs.iter().map(|input| input.shape.clone()))?;
        let dtypes: Vec<_> = inputs.iter().map(|input| input.dtype.code()).collect();
        let (dims, ranks, count) = (shapes.dims.as_ptr(), shapes.ranks.as_ptr(), inputs.len() as c_int);
        with_pairs(&signature.attrs, |keys, values, pairs| {
            // SAFETY: the library's contract.
            library.call("createOpState", |exports| unsafe {
                (exports.create_state)(
                    create,
                    keys,
                    values,
                    pairs,
                    CPU,
                    device.id(),
                    dims,
                    ranks,
                    count,
                    dtypes.as_ptr(),
                    &mut state,
                )
            })
        })?;
        ensure!(state != 0, "the library's createOpState made no state");
        Ok(Self(library, state.into()))
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // SAFETY: the library made it, and nothing uses it any more.
        unsafe { (self.0.exports.destroy_state)(*lock(&self.1)) }
    }
}

/// The memory that a library asks for during one call, and the first request that could not be met.
#[derive(Default)]
pub struct Workspace {
    pub buffers: Vec<Buffer>,
    /// The results of a call on sparse arrays.
    pub outputs: Vec<Outcome>,
    pub refusal: Option<Error>,
}

/// # Safety
/// `workspace` is the `Mutex<Workspace>` that the library was given with the allocator.
unsafe fn grant(workspace: *mut c_void, request: Result<Buffer>) -> *mut c_void {
    // SAFETY: the caller's.
    let mut workspace = lock(unsafe { &*workspace.cast::<Mutex<Workspace>>() });
    let address = request.as_ref().map_or(null_mut(), Buffer::address);
    match request {
        Ok(buffer) => workspace.buffers.push(buffer),
        Err(error) => drop(workspace.refusal.get_or_insert(error)),
    }
    address.cast()
}

unsafe extern "C" fn allocate(workspace: *mut c_void, size: c_int) -> *mut c_void {
    let size = usize::try_from(size).map_err(|_| error!("the library asked for {size} bytes"));
    // SAFETY: the library's contract.
    unsafe { grant(workspace, size.and_then(Buffer::new)) }
}

unsafe extern "C" fn refuse_gpu(workspace: *mut c_void, _: c_int) -> *mut c_void {
    // SAFETY: the library's contract.
    unsafe { grant(workspace, Err(error!("the library asked for GPU memory on the CPU"))) }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forward,
    Backward,
}

/// Forwards, `outputs` ends with the mutated inputs, as a kernel's do.
pub fn compute(
    signature: &Interface,
    state: Option<&State>,
    direction: Direction,
    context: &Context,
    inputs: &[Tensor],
    outputs: &mut [TensorMut],
) -> Result<()> {
    let (id, mutated) =
        (context.device.id(), if direction == Direction::Forward { &signature.mutated[..] } else { &[] });
    let (outputs, updated) = outputs.split_at_mut(outputs.len() - mutated.len());
    let (mut from, mut to) = (Tensors::default(), Tensors::default());
    let push_writable = |list: &mut Tensors, tensor: &mut TensorMut| {
        let data = tensor.bytes.as_mut_ptr();
        list.push(tensor.view(), data, id);
    };
    for (index, &input) in inputs.iter().enumerate() {
        match mutated.binary_search(&index) {
            Ok(at) => push_writable(&mut from, &mut updated[at]),
            Err(_) => from.push(input, input.bytes.as_ptr().cast_mut(), id),
        }
    }
    outputs.iter_mut().for_each(|output| push_writable(&mut to, output));
    call(signature, state, direction, context, [&from, &to], &Mutex::default())
}

pub fn call(
    signature: &Interface,
    state: Option<&State>,
    direction: Direction,
    context: &Context,
    [from, to]: [&Tensors; 2],
    workspace: &Mutex<Workspace>,
) -> Result<()> {
    let (definition, memory) = (signature.definition, std::ptr::from_ref(workspace).cast_mut().cast());
    let (what, function) = match direction {
        Direction::Forward => ("forward", definition.forward),
        Direction::Backward => ("backward", definition.backward),
    };
    let outcome = context.with_random(|generator| {
        let random = generator.foreign_streams().as_mut_ptr().cast();
        macro_rules! call {
            ($export:expr, [$($leading:expr),+], $($list:ident),+) => {
                $export(
                    $($leading,)+
                    $(
                        $list.dims.as_ptr(), $list.ranks.as_ptr(), $list.data.as_ptr(), $list.dtypes.as_ptr(),
                        $list.versions.as_ptr(), $list.devices.as_ptr(), $list.device_ids.as_ptr(), $list.count(),
                    )+
                    allocate, memory, refuse_gpu, memory, null_mut(), super::sparse::allocate, memory,
                    $($list.formats.as_ptr(),)+ $($list.indices.as_ptr(),)+ $($list.starts.as_ptr(),)+
                    $($list.index_counts.as_ptr(),)+ $($list.start_counts.as_ptr(),)+
                    random, null_mut(),
                )
            };
        }
        definition.library.call(what, |exports| match state {
            Some(State(_, state)) => {
                let (state, is_forward) = (lock(state), (direction == Direction::Forward).into());
                // SAFETY: the library's contract, by which it writes only to the outputs and the mutated inputs.
                unsafe { call!((exports.compute_with_state), [is_forward, *state], from, to) }
            }
            // SAFETY: as above.
            None => with_pairs(&signature.attrs, |keys, values, pairs| unsafe {
                call!((exports.compute), [function, keys, values, pairs], from, to)
            }),
        })
    });
    lock(workspace).refusal.take().map_or(outcome, Err)
}
