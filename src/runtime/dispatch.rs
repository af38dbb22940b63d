//! Schedules one operator on arrays, and spares its kernel from overlapping memory and from `req=add`.

use std::sync::{LazyLock, RwLockReadGuard};

use mxide_engine::{Access, Size};
use mxide_graph::random::Generators;
use mxide_graph::{Context, Op, run};
use mxide_kernels::formula::{Program, Step};
use mxide_kernels::strided::copy;
use mxide_tensor::{Buffer, OwnedTensor, Result, Tensor, TensorMut, bail};
use smallvec::SmallVec;

use crate::overlap::{Reading, Routing};
use crate::profiler::Watch;
use crate::{Array, channels_last, gpu, sparse};

/// An operation that touches fewer elements is over before another thread could have taken it.
const LARGE: usize = 1 << 20;

/// An array of this many bytes might not fit, which the call that makes it should report.
const LEAST_CLEARED_AT_ONCE: usize = 256 << 20;

/// How a result goes into its array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Write,
    Add,
}

impl Request {
    /// From the C API's `OpReqType`, where 0 asks for nothing.
    pub fn from_code(code: u32) -> Result<Option<Self>> {
        match code {
            0 => Ok(None),
            1 | 2 => Ok(Some(Self::Write)),
            3 => Ok(Some(Self::Add)),
            _ => bail!("unknown gradient request {code}"),
        }
    }

    pub fn from_name(name: &str) -> Result<Option<Self>> {
        match name {
            "null" => Ok(None),
            "write" => Ok(Some(Self::Write)),
            "add" => Ok(Some(Self::Add)),
            _ => bail!("grad_req {name:?} is none of null, write and add"),
        }
    }
}

pub(crate) type List<T> = SmallVec<[T; 3]>;

/// Quicker than `collect` for a few items.
#[inline(always)]
fn list<T>(items: impl IntoIterator<Item = T>) -> List<T> {
    let mut list = List::new();
    items.into_iter().for_each(|item| list.push(item));
    list
}

struct Call {
    op: Op,
    context: Context,
    inputs: List<Array>,
    /// The outputs, then the mutated inputs.
    targets: List<(Array, Request)>,
    /// The caller's operator, if it may leave its output channels-last.
    on_images: Option<Op>,
}

/// Runs an operator once its arrays are ready. The outputs must have the specs that its rules give.
pub fn dispatch(
    op: &Op,
    mut context: Context,
    inputs: impl IntoIterator<Item = Array>,
    outputs: impl IntoIterator<Item = (Array, Request)>,
) -> Result<()> {
    if op.traits().is_random {
        context.random = Some(Generators::current().source(context.device));
    }
    let (inputs, mut outputs) = (list(inputs), list(outputs));
    let mut arrays = inputs.iter().chain(outputs.iter().map(|(array, _)| array));
    if !op.traits().makes_sparse && !arrays.any(|array| array.format().is_sparse()) {
        return dispatch_dense(op, context, inputs, outputs);
    }
    outputs.extend(mutated(op, &inputs));
    sparse::dispatch(op, context, inputs.into_vec(), outputs.into_vec())
}

fn mutated<'a>(op: &'a Op, inputs: &'a [Array]) -> impl Iterator<Item = (Array, Request)> + 'a {
    op.mutated().iter().map(|&input| (inputs[input].clone(), Request::Write))
}

pub(crate) fn dispatch_dense(
    op: &Op,
    context: Context,
    inputs: List<Array>,
    mut targets: List<(Array, Request)>,
) -> Result<()> {
    mutated(op, &inputs).for_each(|target| targets.push(target));
    schedule(Call { op: op.clone(), context, inputs, targets, on_images: None })
}

/// For a call that [`channels_last::may_serve`]. `usual` computes the same in the usual order.
pub(crate) fn dispatch_images(op: &Op, usual: &Op, context: Context, inputs: List<Array>, output: Array) -> Result<()> {
    let targets = list([(output, Request::Write)]);
    schedule(Call { op: usual.clone(), context, inputs, targets, on_images: Some(op.clone()) })
}

#[inline(always)]
fn schedule(call: Call) -> Result<()> {
    let Call { op, context, inputs, targets, .. } = &call;
    let written = || targets.iter().map(|(array, _)| array);
    let access = Access::new(
        inputs.iter().map(Array::var),
        written().map(Array::var).chain(context.random.iter().map(|source| &source.var)),
    );
    let elements = inputs.iter().chain(written()).fold(0, |sum: usize, array| sum.saturating_add(array.shape().size()));
    let has_gpu = inputs.iter().chain(written()).any(|array| array.device().is_gpu());
    // Queueing work on a GPU takes no longer for a large array.
    let size = if elements < LARGE || has_gpu { Size::Small } else { Size::Large };
    let watch = Watch::of(op);
    mxide_engine::push(access, size, move || {
        let on_gpu = || gpu::execute(&call.op, &call.context, &call.inputs, &call.targets);
        let execute = || mxide_tensor::Error::catch(|| if has_gpu { on_gpu() } else { call.execute() });
        watch.run(call.context.device, &execute).map_err(|error| call.op.blame(error, ""))
    })
}

/// An input in host memory, as its [`Reading`] says.
enum Source<'a> {
    Locked(RwLockReadGuard<'a, Buffer>),
    Copied(Box<OwnedTensor>),
    InPlace(usize),
}

impl<'a> Source<'a> {
    fn of(input: &'a Array, reading: Reading) -> Result<Self> {
        // Even in place, since this clears memory that has never been written.
        let memory = input.storage().read()?;
        Ok(match reading {
            Reading::Direct => Self::Locked(memory),
            Reading::InPlace(target) => Self::InPlace(target),
            Reading::Copied => Self::Copied(OwnedTensor::converted(input.tensor(&memory), input.spec().dtype)?.into()),
        })
    }
}

impl Call {
    /// Gluon makes a gradient of zeros for every weight, which a program that only predicts never uses.
    fn clears_what_is_untouched(&self) -> bool {
        let [(target, _)] = &self.targets[..] else { return false };
        let Some([Step::Constant(value)]) = self.op.formula().map(Program::steps) else { return false };
        value.get::<f64>().to_bits() == 0
            && target.storage().len < LEAST_CLEARED_AT_ONCE
            && target.storage().is_untouched()
    }

    /// Lists are filled by plain loops here: collecting them through `Result` takes longer than a small kernel.
    fn execute(&self) -> Result<()> {
        let Self { op, context, inputs, targets, on_images } = self;
        if let Some(on_images) = on_images
            && channels_last::execute(on_images, context, inputs, &targets[0].0)?
        {
            return Ok(());
        }
        if self.clears_what_is_untouched() {
            return Ok(());
        }
        let routing = Routing::new(op, inputs.len(), targets);
        let mut staged = Vec::new();
        for &target in routing.staged() {
            staged.push((target, OwnedTensor::new(targets[target].0.spec().clone())?));
        }
        {
            let mut sources = List::new();
            for (index, input) in inputs.iter().enumerate() {
                sources.push(Source::of(input, routing.reading(index, input))?);
            }
            let mut locks = List::new();
            for (_, (array, _)) in targets.iter().enumerate().filter(|&(target, _)| routing.is_direct(target)) {
                locks.push(array.storage().write(array.spec().bytes())?);
            }
            let (mut tensors, mut outputs) = (List::new(), List::new());
            for (input, source) in inputs.iter().zip(&sources) {
                tensors.push(match source {
                    Source::Locked(memory) => input.tensor(memory),
                    Source::Copied(copy) => copy.view(),
                    Source::InPlace(target) => Tensor { held_by: Some(*target), ..Tensor::new(input.spec(), &[]) },
                });
            }
            let (mut locks, mut stages) = (locks.iter_mut(), staged.iter_mut().peekable());
            for (target, (array, _)) in targets.iter().enumerate() {
                match stages.next_if(|stage| stage.0 == target) {
                    Some((_, stage)) => outputs.push(stage.view_mut()),
                    None => locks.next().into_iter().for_each(|memory| outputs.push(array.tensor_mut(memory))),
                }
            }
            run(op, context, &tensors, &mut outputs)?;
        }
        staged.iter().try_for_each(|(target, result)| commit(result.view(), &targets[*target].0, targets[*target].1))
    }
}

fn commit(result: Tensor, array: &Array, request: Request) -> Result<()> {
    let mut memory = array.storage().write(0)?;
    let mut target = array.tensor_mut(&mut memory);
    match request {
        Request::Write => copy(result, &mut target),
        Request::Add => add_to(result, target)?,
    }
    Ok(())
}

pub(crate) fn add_to(term: Tensor, sum: TensorMut) -> Result<()> {
    static ADD: LazyLock<Program> = LazyLock::new(|| Program::new(|[a, b]| a + b));
    ADD.evaluate(&[Tensor { held_by: Some(0), bytes: &[], dtype: sum.dtype, ..term }, term], &mut [sum])
}
