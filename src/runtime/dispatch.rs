//! Schedules one operator on arrays, and spares its kernel from overlapping memory and from their layouts.

use std::sync::{Arc, RwLockReadGuard};

use mxide_engine::{Access, Size};
use mxide_graph::fusion::Purpose;
use mxide_graph::random::Generators;
use mxide_graph::{CompiledCall, Context, Op, run};
use mxide_kernels::expression::{Program, Step};
use mxide_kernels::strided::copy;
use mxide_tensor::{Buffer, OwnedTensor, Result, Tensor};
use smallvec::{SmallVec, smallvec};

use crate::compiled::SingleCall;
use crate::nhwc::{Nhwc, has_large_image, nhwc_spec};
use crate::overlap::{Reading, Routing};
use crate::profiler::Watch;
use crate::{Array, gpu, sparse};

/// An operation that touches fewer elements is over before another thread could have taken it.
const LARGE: usize = 1 << 20;

/// An array of this many bytes might not fit, which the call that makes it should report.
const LEAST_CLEARED_AT_ONCE: usize = 256 << 20;

pub(crate) type List<T> = SmallVec<[T; 3]>;

/// Quicker than `collect` for a few items.
#[inline(always)]
fn list<T>(items: impl IntoIterator<Item = T>) -> List<T> {
    let mut list = List::new();
    items.into_iter().for_each(|item| list.push(item));
    list
}

struct Call {
    /// What runs if all arrays are in the usual order.
    op: Op,
    context: Context,
    inputs: List<Array>,
    /// The outputs, then the mutated inputs.
    targets: List<Array>,
    /// The caller's operator, if other layouts may give it another plan.
    on_images: Option<(Op, Purpose)>,
}

/// Runs an operator once its arrays are ready. The outputs must have the specs that its rules give.
pub fn dispatch(
    op: &Op,
    context: Context,
    inputs: impl IntoIterator<Item = Array>,
    outputs: impl IntoIterator<Item = Array>,
) -> Result<()> {
    dispatch_for(Purpose::Training, op, context, list(inputs), list(outputs))
}

pub(crate) fn dispatch_for(
    purpose: Purpose,
    op: &Op,
    mut context: Context,
    inputs: List<Array>,
    mut outputs: List<Array>,
) -> Result<()> {
    if !op.traits().makes_sparse && !inputs.iter().chain(&outputs).any(|array| array.format().is_sparse()) {
        return dispatch_dense(purpose, op, context, inputs, outputs);
    }
    lend_generator(op, &mut context);
    outputs.extend(op.mutated().iter().map(|&input| inputs[input].clone()));
    sparse::dispatch(op, context, inputs.into_vec(), outputs.into_vec())
}

fn lend_generator(op: &Op, context: &mut Context) {
    if op.traits().is_random {
        context.random = Some(Generators::current().source(context.device));
    }
}

pub(crate) fn dispatch_dense(
    purpose: Purpose,
    given: &Op,
    mut context: Context,
    inputs: List<Array>,
    mut targets: List<Array>,
) -> Result<()> {
    let arrays = || inputs.iter().chain(&targets);
    let has_gpu = arrays().any(|array| array.device().is_gpu());
    let purpose = if has_gpu { Purpose::Training } else { purpose };
    let has_images = !has_gpu && has_large_image(arrays().map(Array::spec));
    let on_images = (has_images && SingleCall::can_use_layouts(given, &inputs)).then(|| (given.clone(), purpose));
    // Compiling now reports a fault of the call to its caller.
    let mut op = given.clone();
    if given.is_composite() {
        let call = SingleCall { op: given, purpose, context: &context, inputs: &inputs, outputs: &targets };
        op = call.compiled(smallvec![false; arrays().count()])?.map_or(op, |compiled| compiled.plan);
    }
    lend_generator(&op, &mut context);
    op.mutated().iter().for_each(|&input| targets.push(inputs[input].clone()));

    let written = targets.iter().map(Array::var).chain(context.random.iter().map(|source| &source.var));
    let access = Access::new(inputs.iter().map(Array::var), written);
    let elements = inputs.iter().chain(&targets).fold(0, |sum: usize, array| sum.saturating_add(array.shape().size()));
    // Queueing work on a GPU takes no longer for a large array.
    let size = if elements < LARGE || has_gpu { Size::Small } else { Size::LargeKernel };
    let watch = Watch::of(&op);
    let call = Call { op, context, inputs, targets, on_images };
    mxide_engine::push(access, size, move || {
        let on_gpu = || gpu::execute(&call.op, &call.context, &call.inputs, &call.targets);
        let execute = || mxide_tensor::Error::catch(|| if has_gpu { on_gpu() } else { call.execute() });
        watch.run(call.context.device, &execute).map_err(|error| call.op.blame(error, ""))
    })
}

/// An input in host memory, as a kernel will read it.
enum Held<'a> {
    Locked(RwLockReadGuard<'a, Buffer>),
    Nhwc(&'a Nhwc),
    Copied(Box<OwnedTensor>),
    InPlace(usize),
}

impl<'a> Held<'a> {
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
        let [target] = &self.targets[..] else { return false };
        let Some([Step::Constant(value)]) = self.op.expression().map(Program::steps) else { return false };
        value.get::<f64>().to_bits() == 0
            && target.storage().len < LEAST_CLEARED_AT_ONCE
            && target.storage().is_untouched()
    }

    fn execute(&self) -> Result<()> {
        if let Some((op, purpose)) = &self.on_images {
            let Self { context, inputs, .. } = self;
            let outputs = &self.targets[..self.targets.len() - self.op.mutated().len()];
            let nhwc_inputs = list(inputs.iter().map(Array::nhwc));
            if op.is_composite() || nhwc_inputs.iter().any(Option::is_some) {
                let is_nhwc = nhwc_inputs.iter().map(Option::is_some).chain(outputs.iter().map(Array::can_become_nhwc));
                let compiled =
                    SingleCall { op, purpose: *purpose, context, inputs, outputs }.compiled(is_nhwc.collect())?;
                if let Some(CompiledCall { plan, nhwc_outputs }) = compiled {
                    assert_eq!(plan.mutated(), self.op.mutated());
                    return self.run(&plan, &nhwc_inputs, &nhwc_outputs);
                }
            }
        }
        if self.clears_what_is_untouched() { Ok(()) } else { self.run(&self.op, &[], &[]) }
    }

    /// Lists are filled by plain loops here: collecting them through `Result` takes longer than a small kernel.
    fn run(&self, op: &Op, nhwc_inputs: &[Option<Arc<Nhwc>>], nhwc_outputs: &[usize]) -> Result<()> {
        let Self { context, inputs, targets, .. } = self;
        let routing = Routing::new(op, inputs.len(), targets, nhwc_outputs);
        let mut staged = Vec::new();
        for &target in routing.staged() {
            let spec = targets[target].spec();
            let spec = if nhwc_outputs.contains(&target) { nhwc_spec(spec) } else { spec.clone() };
            staged.push((target, OwnedTensor::new(spec)?));
        }
        {
            let mut sources = List::new();
            for (index, input) in inputs.iter().enumerate() {
                sources.push(match nhwc_inputs.get(index) {
                    Some(Some(nhwc)) => Held::Nhwc(nhwc),
                    _ => Held::of(input, routing.reading(index, input))?,
                });
            }
            let mut locks = List::new();
            for (_, array) in targets.iter().enumerate().filter(|&(target, _)| routing.is_direct(target)) {
                locks.push(array.storage().write(array.spec().bytes())?);
            }
            let (mut tensors, mut outputs) = (List::new(), List::new());
            for (input, source) in inputs.iter().zip(&sources) {
                tensors.push(match source {
                    Held::Locked(memory) => input.tensor(memory),
                    Held::Nhwc(nhwc) => nhwc.images.view(),
                    Held::Copied(copy) => copy.view(),
                    Held::InPlace(target) => Tensor { held_by: Some(*target), ..Tensor::new(input.spec(), &[]) },
                });
            }
            let (mut locks, mut stages) = (locks.iter_mut(), staged.iter_mut().peekable());
            for (target, array) in targets.iter().enumerate() {
                match stages.next_if(|stage| stage.0 == target) {
                    Some((_, stage)) => outputs.push(stage.view_mut()),
                    None => locks.next().into_iter().for_each(|memory| outputs.push(array.tensor_mut(memory))),
                }
            }
            run(op, context, &tensors, &mut outputs)?;
        }
        for (target, result) in staged {
            let array = &targets[target];
            if nhwc_outputs.contains(&target) {
                array.storage().set_nhwc(Nhwc::new(result, array.device()))?;
            } else {
                copy(result.view(), &mut array.tensor_mut(&mut *array.storage().write(0)?));
            }
        }
        Ok(())
    }
}
