//! Installs the registry, and describes its operators in C's terms. All that it hands out stays valid for ever.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

use mxide_graph::params::Field;
use mxide_graph::{OpDef, Registry};
use mxide_tensor::lock;

use crate::boundary::prelude::*;

/// How one release of MXNet presents the operators.
pub struct Abi {
    /// What it lists, given today's operators.
    pub listed: fn(Vec<OpDef>) -> Vec<OpDef>,
    /// An operator's inputs, and then its parameters.
    pub arguments: fn(&OpDef) -> Vec<Field>,
}

static INSTALLED: OnceLock<&Abi> = OnceLock::new();

impl Abi {
    /// The operators as they are declared, which is as MXNet 1.9.1 has them.
    pub const CURRENT: Self = Self { listed: |defs| defs, arguments: OpDef::arguments };

    /// Builds the registry on the first call.
    #[inline]
    pub(crate) fn install(&'static self) {
        INSTALLED.get_or_init(|| {
            let defs = mxide_ops::operators().into_iter().chain(crate::foreign::operators()).collect();
            Registry::install(|| mxide_ops::registry((self.listed)(defs)));
            self
        });
    }
}

/// An operator's handle is its address in the registry.
fn handle_of(def: &OpDef) -> *mut c_void {
    std::ptr::from_ref(def).cast_mut().cast()
}

pub fn find(name: &str) -> Result<*mut c_void> {
    Registry::global().find(name).map(handle_of)
}

pub(crate) fn def_of(handle: *const c_void) -> Result<&'static OpDef> {
    ensure!(!handle.is_null(), "the operator handle is null");
    let registry = Registry::global();
    let is_it = |def: &&OpDef| handle_of(def).addr() == handle.addr();
    let place = handle.addr().wrapping_sub(registry.defs().as_ptr().addr()) / size_of::<OpDef>();
    let built_in = registry.defs().get(place).filter(is_it);
    built_in.or_else(|| registry.added().find(is_it)).ok_or_else(|| error!("{handle:?} is not an operator handle"))
}

/// Values that are made on first use, and then kept for ever.
struct Kept<V>(Mutex<BTreeMap<usize, V>>);

impl<V: Copy> Kept<V> {
    const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    fn get(&self, key: usize, make: impl FnOnce() -> V) -> V {
        *lock(&self.0).entry(key).or_insert_with(make)
    }
}

/// A list is made again when a library has added operators.
fn edition() -> usize {
    Registry::global().added().count()
}

fn listed_names() -> impl Iterator<Item = (&'static str, &'static OpDef)> {
    Registry::global().names().filter(|(name, _)| !mxide_ops::UNLISTED.contains(name))
}

/// Every name and alias.
pub fn names() -> Forever<*const c_char> {
    static LISTS: Kept<Forever<*const c_char>> = Kept::new();
    LISTS.get(edition(), || Forever::texts(listed_names().map(|(name, _)| name)))
}

/// Every operator once.
pub fn handles() -> Forever<*mut c_void> {
    static LISTS: Kept<Forever<*mut c_void>> = Kept::new();
    let unaliased = || listed_names().filter(|(name, def)| *name == def.name());
    LISTS.get(edition(), || Forever::new(unaliased().map(|(_, def)| handle_of(def))))
}

#[derive(Clone, Copy)]
pub struct Description {
    /// The name, the summary, and the parameter that counts the inputs.
    heading: Forever<*const c_char>,
    /// The arguments' names, type texts and descriptions.
    columns: [Forever<*const c_char>; 3],
}

impl Description {
    pub(crate) fn new(name: &str, summary: &str, count_key: &str, arguments: &[Field]) -> Self {
        let column = |text: fn(&Field) -> &str| Forever::texts(arguments.iter().map(text));
        Self {
            heading: Forever::texts([name, summary, count_key]),
            columns: [column(|field| field.name), column(|field| &field.type_text), column(|field| field.description)],
        }
    }

    pub fn name(&self) -> *const c_char {
        self.heading.0[0]
    }

    fn summary(&self) -> *const c_char {
        self.heading.0[1]
    }

    pub fn count_key(&self) -> *const c_char {
        self.heading.0[2]
    }
}

pub fn describe(handle: *const c_void) -> Result<Description> {
    static DESCRIPTIONS: Kept<Description> = Kept::new();
    let def = def_of(handle)?;
    let abi = INSTALLED.get().expect("every call installs it");
    let describe = || Description::new(def.name(), def.description(), def.count_key(), &(abi.arguments)(def));
    Ok(DESCRIPTIONS.get(handle.addr(), describe))
}

/// The out-parameters that the functions which describe something have in common.
pub struct DescriptionOut<'a> {
    name: Out<'a, *const c_char>,
    summary: Out<'a, *const c_char>,
    count: Out<'a, u32>,
    columns: [Out<'a, *mut *const c_char>; 3],
}

impl DescriptionOut<'_> {
    /// # Safety
    /// As for [`Out::new`].
    pub unsafe fn new(
        name: *mut *const c_char,
        summary: *mut *const c_char,
        count: *mut u32,
        columns: [*mut *mut *const c_char; 3],
    ) -> Self {
        // SAFETY: the caller's.
        unsafe {
            Self {
                name: Out::new(name),
                summary: Out::new(summary),
                count: Out::new(count),
                columns: columns.map(|column| Out::new(column)),
            }
        }
    }

    pub fn set(self, description: Description) -> Result<()> {
        self.name.set(description.name())?;
        self.summary.set(description.summary())?;
        for (out, column) in self.columns.into_iter().zip(description.columns) {
            out.set(column.0.as_ptr().cast_mut())?;
        }
        self.count.set_len(description.columns[0].0.len())
    }
}
