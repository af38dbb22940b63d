//! Holds parts of the weights, sums the workers' gradients, and runs the optimizer on them.

use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Weak};

use mxide_graph::params::Params;
use mxide_runtime::profiler::{self, Config};
use mxide_runtime::{Array, NDArray, invoke_by_name};
use mxide_tensor::{DType, Device, Error, Format, OwnedTensor, Result, Shape, SparseTensor, Spec, bail, ensure, error};

use super::address::{EVERYONE, WORKERS, is_in};
use super::layout::{first_key, unpack_signs};
use super::message::{Command, Data, Header, Incoming, Outgoing, Payload, Values};
use super::node::{Event, Node};
use crate::{Key, Updater};

struct Entry {
    /// Flat, unless it or its gradients are row-sparse. It is float32 in multi-precision mode.
    value: Array,
    /// The type that workers see.
    dtype: DType,
    /// The workers that have pushed in this round, their requests, and the sum so far.
    waiting: Vec<(i32, Header)>,
    sum: Option<NDArray>,
    /// The copy of the value that is being sent, which all who pull meanwhile share.
    sending: Weak<OwnedTensor>,
}

struct Server<'a> {
    node: &'a Arc<Node>,
    first_key: u64,
    entries: BTreeMap<i32, Entry>,
    gone: Vec<(i32, Error)>,
    is_synchronous: bool,
    is_multi_precision: bool,
    threshold: Option<f32>,
    updater: &'a dyn Fn() -> Option<Updater>,
    controller: &'a dyn Fn(i32, &[u8]) -> Result<()>,
}

/// Serves until the workers say stop, or until one that the others need is gone.
pub fn serve(
    node: &Arc<Node>,
    inbox: &Receiver<Event>,
    updater: &dyn Fn() -> Option<Updater>,
    controller: &dyn Fn(i32, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut server = Server {
        node,
        first_key: first_key(node.rank(), node.servers),
        entries: BTreeMap::new(),
        gone: Vec::new(),
        is_synchronous: false,
        is_multi_precision: false,
        threshold: None,
        updater,
        controller,
    };
    for event in inbox {
        match event {
            Event::Gone(id, why) => server.gone.extend(is_in(id, WORKERS).then_some((id, why))),
            Event::Request(worker, request) => {
                let is_last = request.header.is_command && request.header.code == Command::STOP;
                server.answer(worker, request);
                if is_last {
                    break;
                }
            }
        }
        server.check_workers()?;
    }
    node.barrier(EVERYONE)
}

fn converted(array: Array, dtype: DType) -> Result<Array> {
    if array.spec().dtype == dtype {
        return Ok(array);
    }
    Ok(match array.format() {
        Format::Dense => Array::holding(array.read(|dense| OwnedTensor::converted(dense, dtype))?, Device::CPU),
        _ => Array::sparse(array.read_sparse(|sparse| sparse.converted(dtype))?, Device::CPU),
    })
}

impl Server<'_> {
    fn check_workers(&self) -> Result<()> {
        for (id, why) in &self.gone {
            let lacks_it = |entry: &Entry| !entry.waiting.is_empty() && entry.waiting.iter().all(|push| push.0 != *id);
            if self.entries.values().any(lacks_it) || self.node.lost_count(WORKERS) == self.node.workers {
                self.node.announce_loss(*id, why);
                return Err(why.clone());
            }
        }
        Ok(())
    }

    fn reply(&self, worker: i32, request: Header, outcome: Result<Option<Data<Values>>>) {
        let header = Header { is_request: false, body: Vec::new(), ..request };
        match outcome {
            Ok(data) => self.node.send(worker, Outgoing { header, data }),
            Err(error) => {
                eprintln!("mxide: server {} refused a request: {error}", self.node.rank());
                self.node.send(worker, Header { body: error.to_string().into(), ..header });
            }
        }
    }

    fn answer(&mut self, worker: i32, Incoming { header, data }: Incoming) {
        let outcome = Error::catch(|| {
            if header.is_command {
                return self.command(header.code, &header.body).map(|()| Some(None));
            }
            let (data, (payload, dtype)) =
                (data.ok_or_else(|| error!("it has no key"))?, Payload::from_code(header.code)?);
            let numbers = data.keys.iter().map(|key| key.wrapping_sub(self.first_key)).collect();
            let request = Request { payload, dtype, numbers, data };
            if !header.is_push {
                return self.pull(&request).map(|data| Some(Some(data)));
            }
            self.push(worker, &header, request).map(|()| None)
        });
        outcome.transpose().into_iter().for_each(|outcome| self.reply(worker, header.clone(), outcome));
    }

    fn command(&mut self, code: i32, body: &[u8]) -> Result<()> {
        let text = String::from_utf8_lossy(body);
        match code {
            Command::STOP => {}
            Command::SYNCHRONOUS => self.is_synchronous = true,
            Command::MULTI_PRECISION => {
                self.is_multi_precision = true;
                for entry in self.entries.values_mut() {
                    entry.value = converted(entry.value.clone(), DType::F32)?;
                }
            }
            Command::COMPRESSION => {
                let threshold = text.strip_prefix("1,").and_then(|threshold| threshold.parse().ok());
                self.threshold = Some(threshold.ok_or_else(|| error!("the compression {text:?} is unknown"))?);
            }
            Command::PROFILER => return self.profile(&text),
            _ => return (self.controller)(code, body),
        }
        Ok(())
    }

    /// The last character says which of the profiler's calls it is, and the rest is its argument.
    fn profile(&self, text: &str) -> Result<()> {
        let is_set = text.starts_with('1');
        match text.bytes().last() {
            Some(b'0') => {
                let setting = |(key, value): (&str, &str)| match key {
                    "filename" => (key.into(), format!("rank{}_{value}", self.node.rank())),
                    _ => (key.into(), value.into()),
                };
                let pairs = text[..text.len() - 1].split(',').filter_map(|pair| pair.split_once(':'));
                profiler::configure(&Config::parse(&pairs.map(setting).collect())?)
            }
            Some(b'1') => profiler::set_running(is_set),
            Some(b'2') => {
                profiler::set_paused(is_set);
                Ok(())
            }
            Some(b'3') => profiler::dump(is_set),
            _ => bail!("the profiler command {text:?} is unknown"),
        }
    }

    fn entry(&mut self, key: i32, dtype: DType) -> Result<&mut Entry> {
        let entry = self.entries.get_mut(&key).ok_or_else(|| error!("the key {key} has not been initialised"))?;
        ensure!(entry.dtype == dtype, "the key {key} holds {}, not {dtype}", entry.dtype);
        Ok(entry)
    }

    fn pull(&mut self, request: &Request) -> Result<Data<Values>> {
        let (entry, keys) = (self.entry(request.key(0)?, request.dtype)?, request.data.keys.clone());
        if request.payload != Payload::Rows {
            return entry.whole(keys[0]);
        }
        let rows = request.rows(entry.value.shape()[0])?;
        let values = entry.value.read_sparse(|value| value.at(&rows))?;
        let mut lens = vec![values.spec.shape.size_of(1..) as i32; keys.len()];
        lens[0] = 0;
        Ok(Data { keys, lens, values: Values::whole(OwnedTensor::converted(values.view(), request.dtype)?) })
    }

    fn push(&mut self, worker: i32, header: &Header, request: Request) -> Result<()> {
        let (key, dtype) = (request.key(usize::from(request.payload == Payload::TwoBit))?, request.dtype);
        let pushed = request.into_array(self.entries.get(&key).map(|entry| entry.value.shape()), self.threshold)?;
        let pushed = converted(pushed, if self.is_multi_precision { DType::F32 } else { dtype })?;
        let (workers, is_synchronous, updater) = (self.node.workers, self.is_synchronous, (self.updater)());
        let is_known = self.entries.contains_key(&key);
        let (waiting, outcome) = if is_known {
            ensure!(is_synchronous || updater.is_some(), "an asynchronous store needs an optimizer before a push");
            let entry = self.entry(key, dtype)?;
            entry.add(pushed)?;
            entry.waiting.push((worker, header.clone()));
            if is_synchronous && entry.waiting.len() < workers {
                return Ok(());
            }
            (std::mem::take(&mut entry.waiting), entry.update(key, updater))
        } else {
            self.entries
                .insert(key, Entry { value: pushed, dtype, waiting: Vec::new(), sum: None, sending: Weak::new() });
            (vec![(worker, header.clone())], Ok(()))
        };
        for (worker, header) in waiting {
            let wire_key = self.first_key + key as u64;
            let value = || header.is_pull.then(|| self.entry(key, dtype)?.whole(wire_key)).transpose();
            let outcome = outcome.clone().and_then(|()| { value }());
            self.reply(worker, header, outcome);
        }
        Ok(())
    }
}

impl Entry {
    fn whole(&mut self, key: u64) -> Result<Data<Values>> {
        let copy = || self.value.read(|value| OwnedTensor::converted(value, self.dtype)).map(Arc::new);
        let copy = self.sending.upgrade().map_or_else(copy, Ok)?;
        self.sending = Arc::downgrade(&copy);
        Ok(Data { keys: vec![key], lens: vec![copy.buffer.len() as i32], values: Values::whole(copy) })
    }

    fn add(&mut self, pushed: Array) -> Result<()> {
        let (size, stored) = (pushed.shape().size(), self.value.shape().size());
        ensure!(size == stored, "{size} elements were pushed to a value of {stored}");
        // A dense value learns the width of its rows from the first that are pushed.
        if pushed.format().is_sparse() && self.value.shape().len() == 1 {
            if pushed.read_sparse(|rows| Ok(rows.indices().is_empty()))? {
                return Ok(());
            }
            self.value = self.value.reshaped(pushed.shape().clone())?;
        }
        let pushed = pushed.reshaped(self.value.shape().clone())?;
        let Some(sum) = &self.sum else {
            self.sum = Some(pushed.into());
            return Ok(());
        };
        let in_place: &[_] = if sum.format() == Format::Dense { &[sum] } else { &[] };
        self.sum = Some(invoke_by_name("elemwise_add", &[], &[sum, &pushed.into()], in_place)?.remove(0));
        Ok(())
    }

    fn update(&mut self, key: i32, updater: Option<Updater>) -> Result<()> {
        self.sending = Weak::new();
        let (Some(sum), value) = (self.sum.take(), NDArray::from(self.value.clone())) else { return Ok(()) };
        match updater {
            Some(update) => update(&Key::Number(key), 0, sum, value)?,
            None if sum.array()?.stored() == self.value.stored() => self.value = sum.array()?,
            None => drop(invoke_by_name("_copyto", &[], &[&sum], &[&value])?),
        }
        self.value.wait_to_read()
    }
}

struct Request {
    payload: Payload,
    dtype: DType,
    /// The keys, counted from this server's first.
    numbers: Vec<u64>,
    data: Data<mxide_tensor::Buffer>,
}

impl Request {
    fn key(&self, place: usize) -> Result<i32> {
        let key = self.numbers.get(place).and_then(|&number| i32::try_from(number).ok());
        key.ok_or_else(|| error!("its key is missing, or belongs to another server"))
    }

    fn rows(&self, height: usize) -> Result<Vec<i64>> {
        let row = |number: &u64| match number.wrapping_sub(self.numbers[0]) {
            row if row < height as u64 => Ok(row as i64),
            row => bail!("row {row} is out of range for {height} rows"),
        };
        self.numbers[1..].iter().map(row).collect()
    }

    /// `stored` is the shape of the key's value, unless this is its first.
    fn into_array(self, stored: Option<&Shape>, threshold: Option<f32>) -> Result<Array> {
        let (bytes, dtype) = (self.data.values.len(), self.dtype);
        ensure!(bytes.is_multiple_of(dtype.size()), "{bytes} bytes are no whole number of {dtype}");
        let (len, count) = (bytes / dtype.size(), self.numbers.len() - 1);
        let dense = match self.payload {
            Payload::Dense => OwnedTensor { spec: Spec::new([len], dtype), buffer: self.data.values },
            Payload::TwoBit => {
                let threshold = threshold.filter(|_| dtype == DType::F32);
                let threshold =
                    threshold.ok_or_else(|| error!("compression is not set, or its type is not float32"))?;
                unpack_signs(&self.data.values, self.key(0)? as usize, threshold)?
            }
            Payload::Rows => {
                let width = len.checked_div(count).or(stored.map(|shape| shape.size_of(1..))).unwrap_or(1).max(1);
                let size = stored.map_or(len, Shape::size);
                ensure!(len == count * width && size.is_multiple_of(width), "{len} elements are not {count} rows");
                let (rows, spec) = (self.rows(size / width)?, Spec::new([size / width, width], dtype));
                let values = OwnedTensor { spec: Spec::new([count, width], dtype), buffer: self.data.values };
                return Ok(Array::sparse(
                    SparseTensor::from_cells(Format::RowSparse, spec, &rows, values)?,
                    Device::CPU,
                ));
            }
        };
        Ok(Array::holding(dense, Device::CPU))
    }
}
