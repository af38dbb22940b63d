//! Operations on arrays of which some are on a GPU. Sparse arrays stay in host memory, whatever their device.

mod driver;
mod nccl;

pub use driver::run;
pub use mxide_cuda::has_nccl;
use mxide_cuda::{Gpu, Session, View};
use mxide_graph::{Context, Op};
use mxide_tensor::{Device, OwnedTensor, Result};
pub use nccl::sum_with_nccl;

use crate::Array;
use crate::overlap::{Reading, Routing};

/// Fails if arrays cannot live on the device.
pub fn available(device: Device) -> Result<Device> {
    if device.is_gpu() { Gpu::get(device).map(|_| device) } else { Ok(device) }
}

/// Waits for all operations, and for the GPUs to finish what those queued.
pub fn wait_all() -> Result<()> {
    mxide_engine::wait_all().and(mxide_cuda::synchronize_all())
}

/// The caller holds the arrays' variables, in these methods and in the functions below.
impl Array {
    pub fn is_on_gpu(&self) -> bool {
        self.device().is_gpu() && !self.format().is_sparse()
    }

    /// For reading an array of the session's GPU.
    pub fn on_gpu(&self, session: &Session) -> Result<View> {
        let whole = self.storage().on_gpu(session, 0)?;
        Ok(whole.reinterpreted(self.byte_range().start, self.spec()).stamped(self.storage().version()))
    }

    /// Unless all of the array is about to be `overwritten`, fresh memory is cleared.
    pub fn on_gpu_to_write(&self, session: &Session, overwritten: bool) -> Result<View> {
        let whole = self.storage().write_on_gpu(session, if overwritten { self.spec().bytes() } else { 0 })?;
        Ok(whole.reinterpreted(self.byte_range().start, self.spec()))
    }

    pub(crate) fn download(&self) -> Result<OwnedTensor> {
        Gpu::get(self.device())?.session(|session| session.download(&self.on_gpu(session)?))
    }

    pub(crate) fn upload(&self, bytes: &[u8]) -> Result<()> {
        Gpu::get(self.device())?.session(|session| session.write(bytes, &self.on_gpu_to_write(session, true)?))
    }
}

/// Copies between devices, at least one of which is a GPU. The arrays have one type and size.
fn transfer(source: &Array, target: &Array) -> Result<()> {
    if !source.is_on_gpu() {
        let Some(pinned) = source.storage().pinned().filter(|_| target.is_on_gpu()) else {
            return source.read_held(|source| target.upload(source.bytes));
        };
        return Gpu::get(target.device())?.session(|session| {
            session.write_pinned(pinned, source.byte_range().start, &target.on_gpu_to_write(session, true)?)
        });
    }
    let from = Gpu::get(source.device())?;
    let source = from.session(|session| source.on_gpu(session))?;
    if !target.is_on_gpu() {
        let mut memory = target.storage().write(target.spec().bytes())?;
        return from.session(|session| session.read(&source, target.tensor_mut(&mut memory).bytes));
    }
    if source.bytes() == 0 {
        return Ok(());
    }
    source.copy_to_peer(&Gpu::get(target.device())?.session(|session| target.on_gpu_to_write(session, true))?)
}

/// Runs on the first GPU that is involved. Arrays elsewhere go there and back. `targets` end with the mutated inputs.
pub fn execute(op: &Op, context: &Context, inputs: &[Array], targets: &[Array]) -> Result<()> {
    let is_copy = op.is_view() || op.expression().is_some_and(|program| program.steps().len() == 1 && program.reads(0));
    if let (true, [source], [target]) = (is_copy, inputs, targets)
        && source.spec() == target.spec()
        && source.device() != target.device()
    {
        return transfer(source, target);
    }
    let devices = inputs.iter().chain(targets).map(Array::device);
    let device = [context.device].into_iter().chain(devices).find(|device| device.is_gpu()).unwrap_or(context.device);
    let localise = |array: &Array, has_contents: bool| -> Result<Array> {
        if array.device() == device {
            return Ok(array.clone());
        }
        let local = Array::new(array.spec().clone(), device)?;
        if has_contents { transfer(array, &local).map(|()| local) } else { Ok(local) }
    };
    let inputs: Vec<_> = inputs.iter().map(|input| localise(input, true)).collect::<Result<_>>()?;
    let locals: Vec<_> = targets.iter().map(|target| localise(target, false)).collect::<Result<_>>()?;
    Gpu::get(device)?
        .session(|session| execute_here(session, op, &Context { device, ..context.clone() }, &inputs, &locals))?;
    let mut moved = locals.iter().zip(targets).filter(|(_, target)| target.device() != device);
    moved.try_for_each(|(local, target)| transfer(local, target))
}

fn execute_here(gpu: &Session, op: &Op, context: &Context, inputs: &[Array], targets: &[Array]) -> Result<()> {
    let routing = Routing::new(op, inputs.len(), targets, &[]);
    let mut sources = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        let mut source = input.on_gpu(gpu)?;
        if routing.reading(index, input) == Reading::Copied {
            let copy = gpu.temporary(input.shape(), input.spec().dtype)?;
            gpu.copy(&source, &copy)?;
            source = copy;
        }
        sources.push(source);
    }
    let output = |(index, target): (usize, &Array)| match routing.is_direct(index) {
        true => target.on_gpu_to_write(gpu, true),
        false => gpu.temporary(target.shape(), target.spec().dtype),
    };
    let outputs: Vec<_> = targets.iter().enumerate().map(output).collect::<Result<_>>()?;
    run(gpu, op, context, &sources, &outputs)?;
    for &index in routing.staged() {
        gpu.copy(&outputs[index], &targets[index].on_gpu_to_write(gpu, false)?)?;
    }
    // Otherwise the profiler would time the launch.
    if crate::profiler::is_timing() { gpu.synchronize() } else { Ok(()) }
}
