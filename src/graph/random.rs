//! Each device's random generator.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::UNIX_EPOCH;

use mxide_engine::{Access, Size, Var};
use mxide_kernels::random::Generator;
use mxide_tensor::{Device, Result, lock};
use rustc_hash::FxHashMap;

struct Generators {
    seed: u32,
    by_device: FxHashMap<(bool, i32), Arc<Mutex<Generator>>>,
}

static GENERATORS: LazyLock<Mutex<Generators>> = LazyLock::new(|| {
    let seed = UNIX_EPOCH.elapsed().map_or(0, |now| now.as_nanos() as u32);
    Mutex::new(Generators { seed, by_device: FxHashMap::default() })
});

static VARS: LazyLock<[Var; 64]> = LazyLock::new(|| std::array::from_fn(|_| Var::for_ordering()));

/// Operations that draw numbers write this, so that those of one device draw in the order of the calls.
pub fn var(device: Device) -> &'static Var {
    &VARS[device.id() as usize % VARS.len()]
}

/// Restarts one device's generator, or those of all.
pub fn seed(seed: u32, device: Option<Device>) -> Result<()> {
    mxide_engine::push(
        Access::new([], device.map_or(&VARS[..], |device| std::slice::from_ref(var(device)))),
        Size::Small,
        move || {
            match device {
                Some(device) => *lock(&generator(device)) = Generator::new(seed, device.id() as u32),
                None => *lock(&GENERATORS) = Generators { seed, by_device: FxHashMap::default() },
            }
            Ok(())
        },
    )
}

pub(crate) fn generator(device: Device) -> Arc<Mutex<Generator>> {
    let Generators { seed, by_device } = &mut *lock(&GENERATORS);
    let fresh = || Arc::new(Generator::new(*seed, device.id() as u32).into());
    by_device.entry((device.is_gpu(), device.id())).or_insert_with(fresh).clone()
}
