//! Installs the registry, and describes its operators in C's terms.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_void};
use std::sync::Mutex;

use mxide_graph::params::Field;
use mxide_graph::{OpDef, Registry};
use mxide_tensor::{Result, ensure, error, lock};

use crate::boundary::{Out, c_string, keep};
#[cfg(feature = "legacy")]
use crate::legacy_registry::{arguments, listed};

pub fn registry() -> &'static Registry {
    Registry::install(|| {
        crate::boundary::report_failed_allocations();
        mxide_ops::registry(listed(mxide_ops::operators().into_iter().chain(crate::foreign::operators()).collect()))
    })
}

/// An operator's handle is its address in the registry.
pub fn handle_of(def: &OpDef) -> *mut c_void {
    std::ptr::from_ref(def).cast_mut().cast()
}

pub fn def_of(handle: *const c_void) -> Result<&'static OpDef> {
    ensure!(!handle.is_null(), "the operator handle is null");
    let (defs, is_it) = (registry().defs(), |def: &&OpDef| handle_of(def).addr() == handle.addr());
    let built_in = defs.get(handle.addr().wrapping_sub(defs.as_ptr().addr()) / size_of::<OpDef>()).filter(is_it);
    built_in.or_else(|| registry().added().find(is_it)).ok_or_else(|| error!("{handle:?} is not an operator handle"))
}

/// Values that are made on first use, and then kept for ever.
struct Kept<K, V: 'static>(Mutex<BTreeMap<K, &'static V>>);

impl<K: Ord, V> Kept<K, V> {
    const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    fn get(&self, key: K, make: impl FnOnce() -> V) -> &'static V {
        lock(&self.0).entry(key).or_insert_with(|| Box::leak(Box::new(make())))
    }
}

/// Every name and alias.
pub fn all_names() -> impl Iterator<Item = &'static CString> {
    static NAMES: Kept<&str, CString> = Kept::new();
    registry().names().map(|(name, _)| NAMES.get(name, || c_string(name)))
}

/// Texts that stay valid for ever, as bindings expect of the registry's.
pub struct Description {
    pub name: CString,
    pub summary: CString,
    pub count_key: CString,
    /// Each argument's name, type text and description.
    arguments: Vec<[CString; 3]>,
}

impl Description {
    pub fn new(name: &str, summary: &str, count_key: &str, arguments: &[Field]) -> Self {
        let [name, summary, count_key] = [name, summary, count_key].map(c_string);
        let argument = |field: &Field| [field.name, &field.type_text, field.description].map(c_string);
        Self { name, summary, count_key, arguments: arguments.iter().map(argument).collect() }
    }
}

/// The out-parameters that the functions which describe something have in common.
pub struct DescriptionOut<'a> {
    pub name: Out<'a, *const c_char>,
    pub summary: Out<'a, *const c_char>,
    pub count: Out<'a, u32>,
    pub columns: [Out<'a, *mut *const c_char>; 3],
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

    pub fn set(self, description: &'static Description) -> Result<()> {
        self.name.set(description.name.as_ptr())?;
        self.summary.set(description.summary.as_ptr())?;
        self.count.set_len(description.arguments.len())?;
        let column =
            |index: usize| keep(description.arguments.iter().map(|argument| argument[index].as_ptr()).collect());
        self.columns.into_iter().enumerate().try_for_each(|(index, out)| out.set(column(index)))
    }
}

pub fn describe(handle: *const c_void) -> Result<&'static Description> {
    static DESCRIPTIONS: Kept<usize, Description> = Kept::new();
    let def = def_of(handle)?;
    let describe = || Description::new(def.name(), def.description(), def.count_key(), &arguments(def));
    Ok(DESCRIPTIONS.get(handle.addr(), describe))
}

#[cfg(not(feature = "legacy"))]
fn arguments(def: &OpDef) -> Vec<Field> {
    def.arguments()
}

#[cfg(not(feature = "legacy"))]
fn listed(defs: Vec<OpDef>) -> Vec<OpDef> {
    defs
}
