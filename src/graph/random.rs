//! Whose random numbers an operator draws. As in MXNet, each thread has generators of its own, which start from seed 0.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use mxide_engine::Var;
use mxide_kernels::random::Generator;
use mxide_tensor::{Device, lock};
use rustc_hash::FxHashMap;

/// One generator, from one seeding to the next. Operations that were scheduled before the next keep drawing from it.
pub struct SharedGenerator {
    /// Operations that draw write this, so that they draw in the order of the calls.
    pub var: Var,
    generator: Mutex<Generator>,
}

impl SharedGenerator {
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

#[derive(Default)]
struct Sources {
    /// For the devices that have not drawn yet.
    seed: u32,
    by_owner: FxHashMap<Owner, Arc<SharedGenerator>>,
    are_cpus_separate: bool,
}

impl Sources {
    fn owner_of(&self, device: Device) -> Owner {
        let id = device.id() as u32;
        if device.is_gpu() { Owner::Gpu(id) } else { Owner::Cpu(if self.are_cpus_separate { id } else { 0 }) }
    }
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

    /// Gives each CPU device a generator of its own. Devices that wait for each other cannot take turns at one.
    pub fn separate_cpu_devices(&self) {
        lock(&self.0).are_cpus_separate = true;
    }

    pub fn source(&self, device: Device) -> Arc<SharedGenerator> {
        let mut sources = lock(&self.0);
        let owner = sources.owner_of(device);
        let Sources { seed, by_owner, .. } = &mut *sources;
        let (Owner::Cpu(id) | Owner::Gpu(id)) = owner;
        by_owner.entry(owner).or_insert_with(|| SharedGenerator::new(Generator::new(*seed, id))).clone()
    }
}

/// Restarts this thread's generators: all of them, each with numbers of its own, or one device's, with numbers that do
/// not depend on the device. As in MXNet, the CPU's restarts along with a GPU's.
pub fn seed(seed: u32, device: Option<Device>) {
    let generators = Generators::current();
    let mut sources = lock(&generators.0);
    match device {
        None => *sources = Sources { seed, by_owner: FxHashMap::default(), ..*sources },
        Some(device) => {
            for owner in [Owner::Cpu(0), sources.owner_of(device)] {
                sources.by_owner.insert(owner, SharedGenerator::new(Generator::for_any_device(seed)));
            }
        }
    }
}
