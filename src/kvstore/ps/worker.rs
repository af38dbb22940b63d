//! Pushes and pulls as requests to servers. Each is an operation of the engine, which ends when the replies are in.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};

use mxide_engine::{Access, Size, Var, push_async};
use mxide_runtime::Array;
use mxide_tensor::{DType, Format, OwnedTensor, Result, SparseTensor, Spec, ensure, error, lock};

use super::address::{EVERYONE, WORKERS};
use super::layout::{Layout, PER_WORD, first_key, pack_signs};
use super::message::{Command, Data, Header, Incoming, LONGEST_VALUES, Outgoing, Payload, Values};
use super::node::Node;
use crate::settings::{self, Role};

pub struct Worker {
    pub node: Arc<Node>,
    layout: Layout,
    pub waits_at_exit: Mutex<bool>,
    process: u32,
}

/// A value on the servers.
pub struct Remote {
    key: i32,
    pub spec: Spec,
    pub format: Format,
    /// It is divided as its compressed gradients are.
    is_compressed: AtomicBool,
    /// Keeps a pull behind the push before it.
    order: Var,
    layout: Layout,
}

type Requests = Vec<(usize, Outgoing)>;

impl Worker {
    pub fn join(is_synchronous: bool) -> Result<Self> {
        let big = settings::optional("MXNET_KVSTORE_BIGARRAY_BOUND")?.unwrap_or(1_000_000);
        let node = Node::join(Role::Worker, is_synchronous)?.0;
        let layout = Layout { servers: node.servers, big };
        let worker = Self { node, layout, waits_at_exit: true.into(), process: std::process::id() };
        if is_synchronous && worker.node.rank() == 0 {
            worker.command(Command::SYNCHRONOUS, &[])?;
        }
        Ok(worker)
    }

    /// A forked child has the sockets, but not the threads.
    fn node(&self) -> Result<&Arc<Node>> {
        ensure!(self.process == std::process::id(), "a cluster's store cannot be used in a forked process");
        Ok(&self.node)
    }

    pub fn barrier(&self) -> Result<()> {
        self.node()?.barrier(WORKERS)
    }

    /// Returns when all servers have carried it out.
    pub fn command(&self, code: i32, body: &[u8]) -> Result<()> {
        let (header, (done, outcome)) =
            (Header { code, body: body.into(), is_command: true, ..Header::default() }, mpsc::channel());
        let requests = (0..self.layout.servers).map(|server| (server, header.clone().into())).collect();
        self.node()?.request(requests, move |replies| _ = done.send(replies.map(drop)));
        outcome.recv().map_err(|_| error!("the command {code} was dropped"))?
    }

    /// Worker 0 sends the value. It is there once that worker has reached a barrier.
    pub fn init(&self, key: i32, value: &Array, is_compressed: bool) -> Result<Arc<Remote>> {
        let (spec, format, order) = (value.spec().clone(), value.format(), Var::for_ordering());
        ensure!(key >= 0 && format != Format::Csr, "servers take no negative key and no csr array");
        let remote =
            Arc::new(Remote { key, spec, format, is_compressed: is_compressed.into(), order, layout: self.layout });
        if self.node.rank() == 0 {
            let (value, done) = (value.to_dense()?, Array::new(Spec::new([0], remote.spec.dtype), value.device())?);
            let ask = |remote: &Remote, value: &Array| match remote.format {
                Format::Dense => remote.dense_requests(Some(value), false),
                _ => remote.all_rows(value),
            };
            self.exchange(&remote, &value, Some(&done), ask, |_, _, _| Ok(()))?;
            done.wait_to_read()?;
        }
        Ok(remote)
    }

    /// Sends a gradient, and fills a dense `target` with the updated value if there is one.
    pub fn push(&self, remote: &Arc<Remote>, gradient: &Array, target: Option<&Array>) -> Result<()> {
        let (held, pushed) = (&remote.spec, gradient.spec());
        // Servers hold a dense value flat, so any shape of its size will do.
        let is_flat = !gradient.format().is_sparse() && pushed.shape.size() == held.shape.size();
        let fits = pushed.dtype == held.dtype && (is_flat || pushed.shape == held.shape);
        ensure!(fits, "it holds {held}, but {pushed} was pushed");
        let is_compressed = remote.is_compressed();
        let is_by_rows = gradient.format() == Format::RowSparse && !is_compressed && remote.has_whole_rows();
        if target.is_some() && (is_by_rows || is_compressed || remote.format.is_sparse()) {
            self.push(remote, gradient, None)?;
            return target.map_or(Ok(()), |target| self.pull(remote, target));
        }
        let (gradient, is_pull) = (if is_by_rows { gradient.clone() } else { gradient.to_dense()? }, target.is_some());
        let ask = move |remote: &Remote, gradient: &Array| match () {
            () if is_by_rows => gradient.read_sparse_held(|gradient| remote.stored_rows(gradient)),
            () if is_compressed => remote.signs(gradient),
            () if remote.format.is_sparse() => remote.all_rows(gradient),
            () => remote.dense_requests(Some(gradient), is_pull),
        };
        self.exchange(remote, &gradient, target, ask, |_, target, replies| {
            target.map_or(Ok(()), |to| fill(to, &replies))
        })
    }

    /// `target` is dense, and has the value's spec.
    pub fn pull(&self, remote: &Arc<Remote>, target: &Array) -> Result<()> {
        let ask = |remote: &Remote, _: &Array| remote.dense_requests(None, true);
        self.exchange(remote, target, Some(target), ask, |_, target, replies| {
            target.map_or(Ok(()), |to| fill(to, &replies))
        })
    }

    /// `target` is row-sparse, and has the value's spec.
    pub fn pull_rows(&self, remote: &Arc<Remote>, rows: &Array, target: &Array) -> Result<()> {
        let wanted = Arc::new(Mutex::new(Vec::new()));
        let asked = wanted.clone();
        let ask = move |remote: &Remote, rows: &Array| {
            let rows = remote.ascending(&rows.read_held(|rows| Ok(rows.cast::<i64>()?.into_owned()))?)?;
            let requests = remote.row_requests(&rows, None);
            *lock(&asked) = rows;
            requests
        };
        self.exchange(remote, &rows.to_dense()?, Some(target), ask, move |remote, target, replies| {
            let (rows, spec) = (lock(&wanted), remote.spec.clone());
            let mut values = OwnedTensor::new(Spec::new(spec.shape.with(0, rows.len()), spec.dtype))?;
            join_values(&replies, &mut values.buffer)?;
            let rows = SparseTensor::from_cells(Format::RowSparse, spec, &rows, values)?;
            target.map_or(Ok(()), |target| target.set_sparse_held(rows))
        })
    }

    fn exchange(
        &self,
        remote: &Arc<Remote>,
        source: &Array,
        target: Option<&Array>,
        ask: impl FnOnce(&Remote, &Array) -> Result<Requests> + Send + 'static,
        take: impl FnOnce(&Remote, Option<&Array>, Vec<Incoming>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let access = Access::new([source.var()], target.map(Array::var).into_iter().chain([&remote.order]));
        let (node, remote, source, target) = (self.node()?.clone(), remote.clone(), source.clone(), target.cloned());
        push_async(access, Size::Handover, move |completion| match ask(&remote, &source) {
            Err(error) => completion.finish(Err(error.within(format_args!("key {}", remote.key)))),
            Ok(requests) => node.request(requests, move |replies| {
                let outcome = replies.and_then(|replies| take(&remote, target.as_ref(), replies));
                completion.finish(outcome.map_err(|error| error.within(format_args!("key {}", remote.key))));
                drop(source);
            }),
        })
    }

    /// Waits for the other workers unless told not to, and then stops the servers.
    pub fn leave(&self) -> Result<()> {
        let Ok(node) = self.node() else { return Ok(()) };
        let finished = mxide_engine::wait_all();
        node.announce_leaving();
        let stop = || {
            node.barrier(WORKERS)?;
            if node.rank() == 0 {
                self.command(Command::STOP, &[])?;
            }
            node.barrier(EVERYONE)
        };
        let stopped = if *lock(&self.waits_at_exit) { stop() } else { Ok(()) };
        node.close();
        finished.and(stopped)
    }
}

fn join_values(replies: &[Incoming], mut target: &mut [u8]) -> Result<()> {
    let parts = || replies.iter().flat_map(|reply| &reply.data).map(|data| &*data.values);
    let len: usize = parts().map(<[u8]>::len).sum();
    ensure!(len == target.len(), "the servers sent {len} bytes, not {}", target.len());
    for part in parts() {
        target.split_off_mut(..part.len()).unwrap_or_default().copy_from_slice(part);
    }
    Ok(())
}

fn fill(target: &Array, replies: &[Incoming]) -> Result<()> {
    target.write_held(|tensor| join_values(replies, tensor.bytes))
}

fn wire_len(bytes: usize) -> Result<i32> {
    ensure!(bytes <= LONGEST_VALUES, "one server's share of {bytes} bytes exceeds the limit of {LONGEST_VALUES}");
    Ok(bytes as i32)
}

impl Remote {
    fn is_compressed(&self) -> bool {
        self.is_compressed.load(Relaxed)
    }

    /// Compression may be set after a value was initialised, if that does not move the borders between servers.
    pub fn start_compressing(&self) -> Result<()> {
        ensure!(self.spec.dtype == DType::F32, "only float32 can be compressed");
        let shares = self.layout.element_shares(self.key, self.spec.shape.size(), true);
        ensure!(shares == self.element_shares(), "compression must be set before so large a value is initialised");
        self.is_compressed.store(true, Relaxed);
        Ok(())
    }

    fn key_on(&self, server: usize, key: usize) -> u64 {
        first_key(server, self.layout.servers) + key as u64
    }

    fn header(&self, payload: Payload, is_push: bool, is_pull: bool) -> Header {
        Header { code: payload.code(self.spec.dtype), is_push, is_pull, ..Header::default() }
    }

    fn element_shares(&self) -> Vec<(usize, Range<usize>)> {
        self.layout.element_shares(self.key, self.spec.shape.size(), self.is_compressed())
    }

    fn row_shares(&self) -> Vec<(usize, Range<usize>)> {
        self.layout.shares(self.key, self.spec.shape.size(), self.spec.shape[0])
    }

    /// Whether no row is divided between servers.
    fn has_whole_rows(&self) -> bool {
        let width = self.spec.shape.size_of(1..);
        let mut pairs = self.row_shares().into_iter().zip(self.element_shares());
        self.format.is_sparse() || pairs.all(|(rows, elements)| rows.1.end * width == elements.1.end)
    }

    fn dense_requests(&self, source: Option<&Array>, is_pull: bool) -> Result<Requests> {
        let payload = if self.is_compressed() && is_pull { Payload::TwoBit } else { Payload::Dense };
        let request = |(server, part): (usize, Range<usize>)| {
            let bytes = part.start * self.spec.dtype.size()..part.end * self.spec.dtype.size();
            let lens = source.map(|_| wire_len(bytes.len())).transpose()?.into_iter().collect();
            let values = source.map_or(Values::None, |source| Values::Held(source.clone(), bytes));
            let data = Some(Data { keys: vec![self.key_on(server, self.key as usize)], values, lens });
            Ok((server, Outgoing { header: self.header(payload, source.is_some(), is_pull), data }))
        };
        self.element_shares().into_iter().map(request).collect()
    }

    /// A first key, which has no bytes, says how many values there are.
    fn signs(&self, gradient: &Array) -> Result<Requests> {
        let packed = Arc::new(gradient.read_held(|gradient| pack_signs(&gradient.cast()?))?);
        let request = |(server, part): (usize, Range<usize>)| {
            let bytes = part.start.div_ceil(PER_WORD) * 4..part.end.div_ceil(PER_WORD) * 4;
            let keys = [part.len(), self.key as usize].map(|key| self.key_on(server, key)).into();
            let data =
                Data { keys, lens: vec![0, wire_len(bytes.len())?], values: Values::Shared(packed.clone(), bytes) };
            Ok((server, Outgoing { header: self.header(Payload::TwoBit, true, false), data: Some(data) }))
        };
        self.element_shares().into_iter().map(request).collect()
    }

    fn ascending(&self, rows: &[i64]) -> Result<Vec<i64>> {
        let (mut rows, height) = (rows.to_vec(), self.spec.shape[0]);
        rows.sort_unstable();
        rows.dedup();
        for row in rows.first().into_iter().chain(rows.last()) {
            ensure!((0..height as i64).contains(row), Index: "row {row} is out of range for {height} rows");
        }
        Ok(rows)
    }

    fn all_rows(&self, dense: &Array) -> Result<Requests> {
        let rows: Vec<_> = (0..self.spec.shape[0] as i64).collect();
        self.row_requests(&rows, Some(&|bytes| Values::Held(dense.clone(), bytes)))
    }

    fn stored_rows(&self, gradient: &SparseTensor) -> Result<Requests> {
        let rows = self.ascending(gradient.indices())?;
        let values = Arc::new(gradient.at(&rows)?);
        self.row_requests(&rows, Some(&|bytes| Values::Shared(values.clone(), bytes)))
    }

    /// The value's key, and then that key plus each row's place on the server. Without `values` it is a pull.
    fn row_requests(&self, rows: &[i64], values: Option<&dyn Fn(Range<usize>) -> Values>) -> Result<Requests> {
        let row_bytes = self.spec.shape.size_of(1..) * self.spec.dtype.size();
        let request = |(server, share): (usize, Range<usize>)| {
            let [first, end] = [share.start, share.end].map(|edge| rows.partition_point(|&row| (row as usize) < edge));
            let places = [0].into_iter().chain(rows[first..end].iter().map(|&row| row as usize - share.start));
            let keys = places.map(|place| self.key_on(server, self.key as usize + place)).collect();
            let mut lens = vec![wire_len(row_bytes)?; if values.is_some() { 1 + end - first } else { 0 }];
            lens.iter_mut().take(1).for_each(|len| *len = 0);
            wire_len((end - first) * row_bytes)?;
            let header = self.header(Payload::Rows, values.is_some(), values.is_none());
            let values = values.map_or(Values::None, |values| values(first * row_bytes..end * row_bytes));
            Ok((server, Outgoing { header, data: Some(Data { keys, values, lens }) }))
        };
        self.row_shares().into_iter().map(request).collect()
    }
}
