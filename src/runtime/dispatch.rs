//! Schedules one operator on arrays, and spares its kernel from overlapping memory and from `req=add`.

use std::sync::LazyLock;

use mxide_engine::{Access, Size};
use mxide_graph::{Context, Op, random, run};
use mxide_kernels::formula::Program;
use mxide_kernels::strided::copy;
use mxide_tensor::{OwnedTensor, Result, Tensor, TensorMut, bail};
use smallvec::SmallVec;

use crate::profiler::Watch;
use crate::{Array, sparse};

/// An operation that touches fewer elements is over before another thread could have taken it.
const LARGE: usize = 1 << 20;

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

type List<T> = SmallVec<[T; 3]>;

struct Call {
    op: Op,
    context: Context,
    inputs: List<Array>,
    /// The outputs, then the mutated inputs.
    targets: List<(Array, Request)>,
}

/// Runs an operator once its arrays are ready. The outputs must have the specs that its rules give.
pub fn dispatch(
    op: &Op,
    context: Context,
    inputs: impl IntoIterator<Item = Array>,
    outputs: impl IntoIterator<Item = (Array, Request)>,
) -> Result<()> {
    let (inputs, mut outputs): (List<Array>, List<_>) = (inputs.into_iter().collect(), outputs.into_iter().collect());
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
    targets.extend(mutated(op, &inputs));
    let written = || targets.iter().map(|(array, _)| array);
    let access = Access::new(
        inputs.iter().map(Array::var),
        written().map(Array::var).chain(op.traits().is_random.then(|| random::var(context.device))),
    );
    let elements = inputs.iter().chain(written()).fold(0, |sum: usize, array| sum.saturating_add(array.shape().size()));
    let call = Call { op: op.clone(), context, inputs, targets };
    let size = if elements < LARGE { Size::Small } else { Size::Large };
    let watch = Watch::of(op);
    mxide_engine::push(access, size, move || {
        watch.run(&call.op, call.context.device, &|| call.execute()).map_err(|error| call.op.blame(error, ""))
    })
}

/// Where a kernel finds an input.
enum Source<G> {
    Locked(G),
    /// A copy, since the kernel would overwrite the original.
    Copied(OwnedTensor),
    InPlace(usize),
}

impl Call {
    /// A target is staged in a temporary if it is added to, or if an earlier one locks its storage.
    fn is_staged(&self, target: usize) -> bool {
        let (array, request) = &self.targets[target];
        *request == Request::Add || self.targets[..target].iter().any(|(earlier, _)| earlier.shares_storage(array))
    }

    fn execute(&self) -> Result<()> {
        let Self { op, context, inputs, targets } = self;
        let stage = |target: usize| self.is_staged(target).then(|| OwnedTensor::new(targets[target].0.spec().clone()));
        let mut staged: List<_> = (0..targets.len()).map(|target| stage(target).transpose()).collect::<Result<_>>()?;
        {
            let source = |(index, input): (usize, _)| {
                let input: &Array = input;
                let direct = |&target: &usize| staged[target].is_none() && targets[target].0.shares_storage(input);
                let memory = input.storage.read()?;
                let Some(target) = (0..targets.len()).find(direct) else { return Ok(Source::Locked(memory)) };
                let is_same = targets[target].0.is_same_as(input);
                let starts = |output| op.start_of(output, targets.len()) == Some(index);
                let only_seeds_it = starts(target) && (0..targets.len()).filter(|&output| starts(output)).count() == 1;
                if is_same && (op.formula().is_some() || op.traits().is_view || only_seeds_it) {
                    return Ok(Source::InPlace(target));
                }
                OwnedTensor::converted(input.tensor(&memory), input.spec().dtype).map(Source::Copied)
            };
            let sources: List<_> = inputs.iter().enumerate().map(source).collect::<Result<_>>()?;
            let lock = |((array, _), staged): (_, &Option<_>)| {
                let array: &Array = array;
                staged.is_none().then(|| array.storage.write(array.spec().bytes())).transpose()
            };
            let pairs = targets.iter().map(|(array, request)| (array, request)).zip(&staged);
            let mut locks: List<_> = pairs.map(lock).collect::<Result<_>>()?;

            let inputs = inputs.iter().zip(&sources).map(|(input, source)| match source {
                Source::Locked(memory) => input.tensor(memory),
                Source::Copied(copy) => copy.view(),
                Source::InPlace(target) => Tensor { held_by: Some(*target), ..Tensor::new(input.spec(), &[]) },
            });
            let outputs =
                targets.iter().zip(&mut locks).zip(&mut staged).filter_map(|(((array, _), memory), staged)| {
                    staged
                        .as_mut()
                        .map(OwnedTensor::view_mut)
                        .or(memory.as_mut().map(|memory| array.tensor_mut(memory)))
                });
            run(op, context, &inputs.collect::<List<_>>(), &mut outputs.collect::<List<_>>())?;
        }
        let results = targets.iter().zip(&staged).filter_map(|(target, staged)| Some((target, staged.as_ref()?)));
        results.into_iter().try_for_each(|((array, request), result)| commit(result.view(), array, *request))
    }
}

fn commit(result: Tensor, array: &Array, request: Request) -> Result<()> {
    let mut memory = array.storage.write(0)?;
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
