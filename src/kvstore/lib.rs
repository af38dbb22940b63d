//! The store that sums the gradients of several devices and machines, and hands the updated weights back to them.

mod cluster;
mod compression;
mod mpi;
mod nccl;
mod ps;
mod settings;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use cluster::Cluster;
use compression::Compression;
use mxide_graph::Attrs;
use mxide_runtime::{Array, NDArray, invoke_by_name};
use mxide_tensor::{Device, Format, Result, bail, ensure, error, lock};
pub use ps::read_stream;
use ps::{Command, Remote};
use rustc_hash::FxHashMap;
pub use settings::{Role, set_variables};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Key {
    Number(i32),
    Name(String),
}

impl Key {
    /// A name's number is its place in the order of initialisation.
    pub fn number(&self, place: usize) -> i32 {
        if let Self::Number(number) = *self { number } else { place as i32 }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => write!(f, "{name:?}"),
        }
    }
}

/// Takes a key, its place among the keys in the order of their initialisation, the pushed sum, and the stored value.
pub type Updater = Arc<dyn Fn(&Key, usize, NDArray, NDArray) -> Result<()> + Send + Sync>;

pub type Pair = (Key, Arc<NDArray>);

#[derive(Clone)]
enum Value {
    Local(NDArray),
    Remote(Arc<Remote>),
}

pub struct Store {
    kind: String,
    cluster: Cluster,
    values: Mutex<FxHashMap<Key, (usize, Value)>>,
    updater: Mutex<Option<Updater>>,
    compression: Mutex<Option<Compression>>,
}

fn copy(source: &NDArray, target: &NDArray) -> Result<()> {
    invoke_by_name("_copyto", &[], &[source], &[target]).map(drop)
}

fn copy_to(source: &NDArray, device: Device) -> Result<NDArray> {
    let array = source.array()?;
    let target = Array::with_format(array.format(), array.spec().clone(), device)?.into();
    copy(source, &target).map(|()| target)
}

fn moved(source: NDArray, device: Device) -> Result<NDArray> {
    let from = source.array()?.device();
    if from == device || !(from.is_gpu() || device.is_gpu()) { Ok(source) } else { copy_to(&source, device) }
}

/// Each key's arrays, in the order of the keys.
fn by_key(pairs: &[Pair]) -> BTreeMap<&Key, Vec<NDArray>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    pairs.iter().for_each(|(key, array)| groups.entry(key).or_default().push(array.detach()));
    groups
}

fn within<T>(key: &Key, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().map_err(|error| error.within(format_args!("key {key}")))
}

impl Store {
    pub fn new(kind: &str) -> Result<Self> {
        let kind = kind.to_ascii_lowercase();
        let (values, updater, compression) = Default::default();
        Ok(Self { cluster: Cluster::of_kind(&kind)?, kind, values, updater, compression })
    }

    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Without an updater, a push replaces the stored value.
    pub fn set_updater(&self, updater: Option<Updater>) {
        *lock(&self.updater) = updater;
    }

    pub fn set_compression(&self, params: &Attrs) -> Result<()> {
        let compression = Compression::new(params).map_err(|error| error.within("gradient compression"))?;
        if matches!(self.cluster, Cluster::Worker(_)) && self.rank() == 0 {
            self.command(Command::COMPRESSION, format!("1,{}", compression.threshold).as_bytes())?;
        }
        *lock(&self.compression) = Some(compression);
        Ok(())
    }

    /// In a cluster, each key gets the value of worker 0.
    pub fn init(&self, pairs: &[Pair]) -> Result<()> {
        let mut values = lock(&self.values);
        for (key, value) in pairs {
            ensure!(!values.contains_key(key), "the key {key} is initialised twice");
            let is_alike =
                values.keys().next().is_none_or(|other| std::mem::discriminant(other) == std::mem::discriminant(key));
            ensure!(is_alike, "the key {key} would mix numbers and names in one store");
            let place = values.len();
            values.insert(key.clone(), (place, within(key, || self.first_value(key.number(place), value))?));
        }
        drop(values);
        if matches!(self.cluster, Cluster::Worker(_)) { self.barrier() } else { Ok(()) }
    }

    fn first_value(&self, number: i32, value: &NDArray) -> Result<Value> {
        let array = value.array()?;
        // The other kinds add and update on the CPU, which spares the GPUs' memory.
        let stays = self.kind.contains("device") || self.kind.contains("nccl") || !array.device().is_gpu();
        let device = if stays { array.device() } else { Device::CPU };
        match &self.cluster {
            Cluster::Alone => copy_to(value, device).map(Value::Local),
            Cluster::Mpi(group) => {
                let zeros = || Array::with_format(array.format(), array.spec().clone(), Device::CPU);
                let term = if group.rank == 0 { moved(value.detach(), Device::CPU)?.array() } else { zeros() }?;
                moved(group.sum(&term, ("init", number))?.into(), device).map(Value::Local)
            }
            Cluster::Worker(worker) => {
                let first = moved(value.detach(), Device::CPU)?.array()?;
                worker.init(number, &first, lock(&self.compression).is_some()).map(Value::Remote)
            }
            Cluster::Host(..) => bail!("only a worker can give it a value"),
        }
    }

    fn stored(&self, key: &Key) -> Result<(usize, Value)> {
        lock(&self.values).get(key).cloned().ok_or_else(|| error!("the key {key} has not been initialised"))
    }

    fn compressed(&self, key: &Key, terms: Vec<NDArray>) -> Result<Vec<NDArray>> {
        lock(&self.compression).as_mut().map_or(Ok(terms.clone()), |compression| compression.apply(key, &terms))
    }

    /// What this process contributes. Alone it compresses each device's gradient, and in a cluster their sum.
    fn sum(&self, key: &Key, terms: Vec<NDArray>) -> Result<NDArray> {
        let is_alone = matches!(self.cluster, Cluster::Alone);
        let terms = if is_alone { self.compressed(key, terms)? } else { terms };
        let device = terms[0].array()?.device();
        let add = |sum: NDArray, term: &NDArray| -> Result<NDArray> {
            Ok(invoke_by_name("elemwise_add", &[], &[&sum, &moved(term.clone(), device)?], &[])?.remove(0))
        };
        let by_nccl = if self.kind.contains("nccl") { nccl::sum(&terms)? } else { None };
        let sum = by_nccl.map_or_else(|| terms[1..].iter().try_fold(terms[0].clone(), add), Ok)?;
        if is_alone { Ok(sum) } else { moved(self.compressed(key, vec![sum])?.remove(0), Device::CPU) }
    }

    /// Sums the values of each key, updates the stored value with the sum, and copies it to the dense `targets`.
    pub fn push(&self, pairs: &[Pair], targets: &[Pair]) -> Result<()> {
        let mut targets = by_key(targets);
        targets.values_mut().for_each(|arrays| arrays.retain(|target| !target.format().is_sparse()));
        for (key, terms) in by_key(pairs) {
            let (place, stored) = self.stored(key)?;
            within(key, || match (&self.cluster, stored, self.sum(key, terms)?) {
                (Cluster::Worker(worker), Value::Remote(remote), sum) => {
                    if lock(&self.compression).is_some() {
                        remote.start_compressing()?;
                    }
                    let (sum, targets) = (sum.array()?, targets.remove(key).unwrap_or_default());
                    if targets.is_empty() {
                        return worker.push(&remote, &sum, None);
                    }
                    receive(&remote, &targets, |first| worker.push(&remote, &sum, Some(first)))
                }
                (_, stored, sum) => self.update(key, place, sum, stored.local()?),
            })?;
        }
        targets.iter().try_for_each(|(key, targets)| self.pull_key(key, targets))
    }

    /// Makes the sum the key's value, with its own format, shape and type.
    fn replace(&self, key: &Key, place: usize, sum: &NDArray, old: &NDArray) -> Result<()> {
        if old.array()?.stored() == sum.array()?.stored() {
            return copy(sum, old);
        }
        let new = copy_to(sum, old.array()?.device())?;
        lock(&self.values).insert(key.clone(), (place, Value::Local(new)));
        Ok(())
    }

    fn update(&self, key: &Key, place: usize, sum: NDArray, stored: NDArray) -> Result<()> {
        let updater = lock(&self.updater).clone();
        let device = stored.array()?.device();
        let apply = |key: &Key, sum: NDArray| match &updater {
            Some(update) => update(key, place, moved(sum, device)?, stored.clone()),
            None if matches!(self.cluster, Cluster::Alone) => self.replace(key, place, &sum, &stored),
            None => copy(&sum, &stored),
        };
        let Cluster::Mpi(group) = self.cluster else { return apply(key, sum) };

        // Optimizers that are made for servers know a key by its number.
        let number = Key::Number(key.number(place));
        let total = group.sum(&sum.array()?, (&number, updater.is_some()))?;
        apply(&number, total.clone().into())?;
        if updater.is_none() || group.size == 1 {
            return Ok(());
        }
        let on_cpu = moved(stored.clone(), Device::CPU)?;
        group.align(&on_cpu.array()?, &total, &number)?;
        if device.is_gpu() { copy(&on_cpu, &stored) } else { Ok(()) }
    }

    /// Copies each key's stored value to its array, unless that is sparse and is to be ignored.
    pub fn pull(&self, pairs: &[Pair], ignore_sparse: bool) -> Result<()> {
        let is_wanted = |pair: &&Pair| !(ignore_sparse && pair.1.format().is_sparse());
        let pairs: Vec<_> = pairs.iter().filter(is_wanted).cloned().collect();
        by_key(&pairs).iter().try_for_each(|(key, targets)| self.pull_key(key, targets))
    }

    fn pull_key(&self, key: &Key, targets: &[NDArray]) -> Result<()> {
        let stored = self.stored(key)?.1;
        within(key, || match (&self.cluster, stored) {
            (_, Value::Local(stored)) => targets.iter().try_for_each(|target| copy(&stored, target)),
            (Cluster::Worker(worker), Value::Remote(remote)) => {
                receive(&remote, targets, |to| worker.pull(&remote, to))
            }
            _ => bail!("it is on servers that this store does not have"),
        })
    }

    /// Copies some rows of each key's stored value to its row-sparse array, which keeps no others.
    pub fn pull_rows(&self, pairs: &[Pair], rows: &[Arc<NDArray>]) -> Result<()> {
        pairs.iter().zip(rows).try_for_each(|((key, target), rows)| {
            let (stored, to) = (self.stored(key)?.1, target.format());
            let from = match &stored {
                Value::Local(stored) => stored.format(),
                Value::Remote(remote) => remote.format,
            };
            ensure!(
                (from, to) == (Format::RowSparse, Format::RowSparse),
                "key {key}: rows are pulled from one row_sparse array to another, not from {from} to {to}"
            );
            within(key, || match (&self.cluster, stored) {
                (Cluster::Worker(worker), Value::Remote(remote)) => {
                    let received = Array::with_format(Format::RowSparse, remote.spec.clone(), Device::CPU)?;
                    worker.pull_rows(&remote, &moved(rows.detach(), Device::CPU)?.array()?, &received)?;
                    copy(&received.into(), target)
                }
                (_, stored) => invoke_by_name("_sparse_retain", &[], &[&stored.local()?, rows], &[target]).map(drop),
            })
        })
    }
}

impl Value {
    fn local(self) -> Result<NDArray> {
        if let Self::Local(array) = self { Ok(array) } else { bail!("it is on servers") }
    }
}

/// Has a value fetched straight into the first target if that fits, and copies it to the rest.
fn receive(remote: &Remote, targets: &[NDArray], fetch: impl FnOnce(&Array) -> Result<()>) -> Result<()> {
    let fits = |array: &Array| array.stored() == (Format::Dense, &remote.spec) && !array.device().is_gpu();
    let direct = targets.first().and_then(NDArray::try_array).filter(fits);
    let received = direct.clone().map_or_else(|| Array::new(remote.spec.clone(), Device::CPU), Ok)?;
    fetch(&received)?;
    for target in &targets[usize::from(direct.is_some())..] {
        // Servers hold a value flat, so any shape of its size will do.
        let shape =
            target.try_array().map(|array| array.shape().clone()).filter(|it| it.size() == remote.spec.shape.size());
        let shaped = shape.map_or(Ok(received.clone()), |shape| received.reshaped(shape))?;
        copy(&shaped.into(), target)?;
    }
    Ok(())
}
