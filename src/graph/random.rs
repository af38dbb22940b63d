//! Whose random numbers an operator draws. As in MXNet, each thread has generators of its own, which start from seed 0.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use mxide_engine::Var;
use mxide_kernels::random::Generator;
use mxide_tensor::{Device, lock};
use rustc_hash::FxHashMap;

/// One generator, from one seeding to the next. Operations that were scheduled before the next keep drawing from it.
pub struct Source {
    /// Operations that draw write this, so that they draw in the order of the calls.
    pub var: Var,
    generator: Mutex<Generator>,
}

impl Source {
    fn new(generator: Generator) -> Arc<Self> {
        Arc::new(Self { var: Var::for_ordering(), generator: generator.into() })
    }

    pub(crate) fn draw<R>(&self, draw: impl FnOnce(&mut Generator) -> R) -> R {
        draw(&mut lock(&self.generator))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Cpu(u32),
    Gpu(u32),
}

static CPUS_ARE_SEPARATE: AtomicBool = AtomicBool::new(false);

/// Gives each CPU device a generator of its own, from now on. Devices that wait for each other cannot take turns at one.
pub fn separate_cpu_devices() {
    CPUS_ARE_SEPARATE.store(true, Relaxed);
}

impl Owner {
    fn of(device: Device) -> Self {
        let id = device.id() as u32;
        if device.is_gpu() { Self::Gpu(id) } else { Self::Cpu(if CPUS_ARE_SEPARATE.load(Relaxed) { id } else { 0 }) }
    }
}

#[derive(Default)]
struct Sources {
    /// For the devices that have not drawn yet.
    seed: u32,
    by_owner: FxHashMap<Owner, Arc<Source>>,
}

/// One thread's generators. An executor keeps those of the thread that bound it.
#[derive(Clone, Default)]
pub struct Generators(Arc<Mutex<Sources>>);

thread_local! {
    static CURRENT: RefCell<Generators> = RefCell::default();
}

impl Generators {
    pub fn current() -> Self {
        // A handler that runs at exit comes after the thread's own have gone.
        CURRENT.try_with(|current| current.borrow().clone()).unwrap_or_default()
    }

    /// Runs `work` with these as the thread's.
    pub fn apply<R>(&self, work: impl FnOnce() -> R) -> R {
        let outer = CURRENT.try_with(|current| current.replace(self.clone()));
        let result = work();
        if let Ok(outer) = outer {
            CURRENT.set(outer);
        }
        result
    }

    pub fn source(&self, device: Device) -> Arc<Source> {
        let Sources { seed, by_owner } = &mut *lock(&self.0);
        let owner = Owner::of(device);
        let (Owner::Cpu(id) | Owner::Gpu(id)) = owner;
        by_owner.entry(owner).or_insert_with(|| Source::new(Generator::new(*seed, id))).clone()
    }
}

/// Restarts this thread's generators: all of them, each with numbers of its own, or one device's, with numbers that do
/// not depend on the device. As in MXNet, the CPU's restarts along with a GPU's.
pub fn seed(seed: u32, device: Option<Device>) {
    let generators = Generators::current();
    let mut sources = lock(&generators.0);
    match device {
        None => *sources = Sources { seed, by_owner: FxHashMap::default() },
        Some(device) => {
            for owner in [Owner::Cpu(0), Owner::of(device)] {
                sources.by_owner.insert(owner, Source::new(Generator::for_any_device(seed)));
            }
        }
    }
}
