//! CUDA graphs: work that comes again with the same addresses is launched in one call.
//!
//! A graph owns no memory. Its temporaries go back to the pool like any others, and it is launched only when it finds
//! them all idle there. So `empty_cache` frees everything, at the price of a new capture.
//!
//! A graph refers to allocations, not just to their addresses. Once the pool has freed memory, no earlier graph is
//! launched again, even if the driver hands out the same addresses.

use std::collections::{BTreeSet, VecDeque};

use mxide_tensor::{Error, Result, ensure};
use parking_lot::Mutex;

use crate::api::cuda::{self, CUgraphExec, CUstreamCaptureMode};
use crate::api::{call, fetch};
use crate::memory::Extent;
use crate::settings::ALLOWS_GRAPHS;
use crate::{Gpu, Session, View};

/// A training loop goes round a few sets of addresses, since each step's results outlive the start of the next.
const MOST_GRAPHS: usize = 8;
/// Where addresses never settle, captures cost more than they save. After the first few, so many runs earn another.
const RUNS_PER_CAPTURE: usize = 256;

/// All that one run of a piece of work depends on, but for the arrays' contents.
#[derive(PartialEq)]
struct Key {
    gpu: i32,
    variant: u64,
    /// Each array's address, and its block's extent and loan.
    arrays: Vec<(u64, Extent, u64)>,
}

struct Graph {
    gpu: &'static Gpu,
    key: Key,
    executable: CUgraphExec,
    /// The blocks that it touches, other than those of the key.
    temporaries: Vec<Extent>,
}

// SAFETY: any thread may use the handle, and the list's lock keeps them apart.
unsafe impl Send for Graph {}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the graph is ours. One that is running is freed when it ends.
        let _ = self.gpu.enter().and_then(|_entered| unsafe { call!(cuda::cuGraphExecDestroy(self.executable)) });
    }
}

/// The latest come first in both lists.
#[derive(Default)]
struct History {
    /// That of the pool, when the rest was recorded.
    generation: u64,
    graphs: VecDeque<Graph>,
    /// Those of runs without a graph. A key is captured when it comes again.
    keys: VecDeque<Key>,
    runs: usize,
    captures: usize,
    is_hopeless: bool,
}

/// The graphs of one piece of work.
#[derive(Default)]
pub struct Replays(Mutex<History>);

impl Session {
    /// Queues `work`, or its graph. It must do the same whenever it has the same `arrays` and `variant`.
    pub fn replay(
        &self,
        replays: &Replays,
        arrays: &[&View],
        variant: u64,
        work: impl Fn() -> Result<()>,
    ) -> Result<()> {
        if !*ALLOWS_GRAPHS || self.is_capturing() {
            return work();
        }
        let history = &mut *replays.0.lock();
        if history.is_hopeless {
            return work();
        }
        let generation = self.gpu.pool.generation();
        if history.generation != generation {
            // The budget for captures starts again too, or a program that empties the cache in each epoch would use
            // it up.
            *history = History { generation, ..History::default() };
        }
        let arrays =
            arrays.iter().map(|array| (self.address(array), array.block().extent, array.block().loan)).collect();
        let key = Key { gpu: self.gpu.device.id(), variant, arrays };
        history.runs += 1;

        let fits = |graph: &Graph| graph.key == key && self.gpu.pool.has_idle(&graph.temporaries);
        let known = history.graphs.iter().position(fits).and_then(|place| history.graphs.remove(place));
        let may_capture = history.captures < MOST_GRAPHS + history.runs / RUNS_PER_CAPTURE;
        let graph = match known {
            Some(graph) => graph,
            None if may_capture && history.keys.contains(&key) => {
                history.captures += 1;
                let Ok(graph) = self.capture(key, &work) else {
                    history.is_hopeless = true;
                    return work();
                };
                graph
            }
            None => return self.run_and_note(history, key, work),
        };
        // SAFETY: each block that it touches is either one of the key's, which the caller's views hold, or idle in the
        // pool, which only a session takes from.
        let outcome = unsafe { call!(cuda::cuGraphLaunch(graph.executable, self.gpu.stream)) };
        history.graphs.push_front(graph);
        history.graphs.truncate(MOST_GRAPHS);
        outcome
    }

    fn run_and_note(&self, history: &mut History, key: Key, work: impl Fn() -> Result<()>) -> Result<()> {
        let was_repeatable = self.is_repeatable.replace(true);
        let outcome = work();
        let is_repeatable = self.is_repeatable.get();
        self.is_repeatable.set(was_repeatable && is_repeatable);
        outcome?;
        history.is_hopeless = !is_repeatable;
        history.keys.push_front(key);
        history.keys.truncate(MOST_GRAPHS);
        Ok(())
    }

    fn capture(&self, key: Key, work: impl Fn() -> Result<()>) -> Result<Graph> {
        let stream = self.gpu.capture_stream;
        // The relaxed mode lets the work allocate, and other threads wait.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: only this session uses the stream, and the capture is ended whatever happens.
        unsafe { call!(cuda::cuStreamBeginCapture_v2(stream, mode)) }?;
        self.captured.replace(Some(BTreeSet::new()));
        let outcome = Error::catch(work);
        let mut touched = self.captured.take().unwrap_or_default();
        // SAFETY: both calls write a handle through their only pointer. The executable is a copy of the graph.
        let executable = unsafe {
            let graph = fetch(|out| call!(cuda::cuStreamEndCapture(stream, out)))?;
            let made = outcome.and_then(|()| fetch(|out| call!(cuda::cuGraphInstantiateWithFlags(out, graph, 0))));
            let _ = call!(cuda::cuGraphDestroy(graph));
            made?
        };
        for (_, extent, _) in &key.arrays {
            touched.remove(extent);
        }
        let graph = Graph { gpu: self.gpu, key, executable, temporaries: touched.into_iter().collect() };
        ensure!(self.gpu.pool.has_idle(&graph.temporaries), "the work touches an array that its key lacks");
        Ok(graph)
    }
}
