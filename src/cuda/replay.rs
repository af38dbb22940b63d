//! CUDA graphs: work that comes again with the same addresses is launched in one call.

use cudarc::driver::sys::{self, CUgraphExec, CUstreamCaptureMode};
use mxide_tensor::{Error, Result};
use parking_lot::Mutex;

use crate::driver::{call, fetch};
use crate::{Gpu, GpuBuffer, Session};

const MOST_GRAPHS: usize = 4;

struct Graph {
    gpu: &'static Gpu,
    executable: CUgraphExec,
    _temporaries: Vec<GpuBuffer>,
}

// SAFETY: any thread may use the handle, and the list's lock keeps them apart.
unsafe impl Send for Graph {}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: a graph that is running is freed when it ends.
        let _ = self.gpu.enter().map(|_entered| unsafe { sys::cuGraphExecDestroy(self.executable) });
    }
}

#[derive(Default)]
struct Known {
    /// The keys that were last met, each with its graph from its second time on.
    keys: Vec<(Vec<u64>, Option<Graph>)>,
    is_hopeless: bool,
}

/// The graphs of one piece of work.
#[derive(Default)]
pub struct Replays(Mutex<Known>);

impl Session<'_> {
    /// Queues `work`, or its graph. Equal keys must mean equal work.
    pub fn replay(&self, replays: &Replays, key: Vec<u64>, work: impl Fn() -> Result<()>) -> Result<()> {
        let mut known = replays.0.lock();
        if known.is_hopeless || self.is_capturing() {
            return self.scope(work);
        }
        let Some(place) = known.keys.iter().position(|known| known.0 == key) else {
            let was_repeatable = self.is_repeatable.replace(true);
            let outcome = self.scope(work);
            known.is_hopeless = outcome.is_ok() && !self.is_repeatable.get();
            self.is_repeatable.set(was_repeatable && self.is_repeatable.get());
            known.keys.splice(..0, outcome.is_ok().then_some((key, None)));
            known.keys.truncate(MOST_GRAPHS);
            return outcome;
        };
        let Ok(graph) = known.keys.remove(place).1.map_or_else(|| self.capture(&work), Ok) else {
            known.is_hopeless = true;
            return self.scope(work);
        };
        // SAFETY: the key says that the addresses in it are valid again, and it owns its temporaries.
        let outcome = unsafe { call!(sys::cuGraphLaunch(graph.executable, self.gpu.stream)) };
        known.keys.insert(0, (key, Some(graph)));
        outcome
    }

    fn capture(&self, work: impl Fn() -> Result<()>) -> Result<Graph> {
        // SAFETY: only this session uses the stream, and the capture is ended whatever happens.
        unsafe {
            call!(sys::cuStreamBeginCapture_v2(self.gpu.stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED))?;
            self.captured.replace(Some(Vec::new()));
            let outcome = self.scope(|| Error::catch(work));
            let _temporaries = self.captured.take().unwrap_or_default();
            let graph = fetch(|out| call!(sys::cuStreamEndCapture(self.gpu.stream, out)))?;
            let executable = outcome.and_then(|()| fetch(|out| call!(sys::cuGraphInstantiateWithFlags(out, graph, 0))));
            sys::cuGraphDestroy(graph);
            Ok(Graph { gpu: self.gpu, executable: executable?, _temporaries })
        }
    }
}
