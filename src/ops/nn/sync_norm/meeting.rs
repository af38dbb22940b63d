//! Sums one array from each of several devices, whose calls may come one after another from one thread.
//!
//! No thread waits for the others. A call returns at once, and the engine holds back whatever reads its result.

use std::collections::BTreeMap;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use mxide_engine::{Access, Completion, Size, push_async};
use mxide_graph::prelude::*;
use mxide_runtime::{Array, Mode, NDArray, Procedural, Procedure, autograd, dispatch};
use mxide_tensor::lock;

use super::NAME;

type Total = Arc<OnceLock<Vec<f64>>>;

struct Arrival {
    values: Vec<f64>,
    total: Total,
    completion: Completion,
}

struct Round {
    arrivals: Vec<Arrival>,
    /// Dropping it tells the watcher that the round is over.
    _watched: Sender<()>,
}

static ROUNDS: Mutex<BTreeMap<Meeting, Round>> = Mutex::new(BTreeMap::new());

/// How long a round waits for its last device.
fn patience() -> Duration {
    let seconds = std::env::var("MXIDE_SYNC_TIMEOUT").ok().and_then(|text| text.parse().ok());
    seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(Duration::from_secs(60))
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Meeting {
    pub key: Arc<str>,
    pub devices: usize,
    pub is_backward: bool,
}

impl Meeting {
    /// The sum of the f64 array `own` and those that the other devices bring.
    pub fn sum(&self, mode: Mode, own: &NDArray) -> Result<NDArray> {
        mxide_graph::random::Generators::current().separate_cpu_devices();
        let (source, total) = (own.array()?, Total::default());
        let (spec, device) = (source.spec().clone(), source.device());
        let (gate, sum) = (Array::new(Spec::new([1], DType::F64), device)?, Array::new(spec, device)?);
        let (meeting, slot) = (self.clone(), total.clone());
        push_async(Access::new([source.var()], [gate.var()]), Size::Small, move |completion: Completion| match source
            .read(|tensor| Ok(tensor.data().to_vec()))
        {
            Ok(values) => meeting.join(Arrival { values, total: slot, completion }),
            Err(error) => completion.finish(Err(error)),
        })?;
        let collect = Op::internal(NAME, Collect { meeting: self.clone(), total });
        dispatch(&collect, mode.context(device), [gate], [sum.clone()])?;
        let sum = NDArray::from(sum);
        if mode.is_recording {
            autograd::record(&collect, &[own], &[&sum])?;
        }
        Ok(sum)
    }

    fn join(self, arrival: Arrival) {
        let mut rounds = lock(&ROUNDS);
        let round =
            rounds.entry(self.clone()).or_insert_with(|| Round { arrivals: Vec::new(), _watched: self.watch() });
        round.arrivals.push(arrival);
        let is_full = round.arrivals.len() == self.devices;
        let arrivals = is_full.then(|| rounds.remove(&self)).flatten().map(|round| round.arrivals);
        drop(rounds);
        let Some(arrivals) = arrivals else { return };
        let lens: Vec<_> = arrivals.iter().map(|arrival| arrival.values.len()).collect();
        if lens.iter().any(|&len| len != lens[0]) {
            return self.fail(arrivals, "have different numbers of channels");
        }
        let total: Vec<_> = (0..lens[0]).map(|at| arrivals.iter().map(|arrival| arrival.values[at]).sum()).collect();
        for arrival in arrivals {
            arrival.total.get_or_init(|| total.clone());
            arrival.completion.finish(Ok(()));
        }
    }

    /// Starts a thread that fails the round if it lasts too long, so that a missing device cannot hang the program.
    fn watch(&self) -> Sender<()> {
        let ((watched, end), meeting, patience) = (channel(), self.clone(), patience());
        std::thread::spawn(move || {
            if end.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
                let mut rounds = lock(&ROUNDS);
                let is_still_open = end.recv_timeout(Duration::ZERO) == Err(RecvTimeoutError::Timeout);
                let arrivals = is_still_open.then(|| rounds.remove(&meeting)).flatten().map(|round| round.arrivals);
                drop(rounds);
                let arrivals = arrivals.unwrap_or_default();
                let cause = format!("did not all arrive: only {} did within {patience:?}", arrivals.len());
                meeting.fail(arrivals, &cause);
            }
        });
        watched
    }

    fn fail(&self, arrivals: Vec<Arrival>, cause: &str) {
        let error = error!("operator {NAME}: the {} devices that share the key {:?} {cause}", self.devices, self.key);
        arrivals.into_iter().for_each(|arrival| arrival.completion.finish(Err(error.clone())));
    }
}

/// Writes the total once its input, which the meeting holds, is released.
struct Collect {
    meeting: Meeting,
    total: Total,
}

impl GivenOutputs for Collect {}

impl Operator for Collect {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    /// Every device's part reaches every device's sum, so the gradients are summed in turn.
    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (dy, spec) = (g.grad(0), g.input_spec(0));
        let meeting = Meeting { is_backward: true, ..self.meeting.clone() };
        g.set(0, |g| Ok(g.add_one(NAME, Procedural::new(meeting), &[dy], spec)))
    }
}

impl Kernel for Collect {
    fn cpu(&self, _: &Context, _: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let Some(total) = self.total.get() else { bail!("the devices did not all arrive") };
        outputs[0].store(total);
        Ok(())
    }
}

impl Signature for Meeting {}

impl Procedure for Meeting {
    fn call(&self, mode: Mode, inputs: &[&NDArray], _: &[Option<Spec>]) -> Result<Vec<NDArray>> {
        Ok(vec![self.sum(mode, inputs[0])?])
    }
}
