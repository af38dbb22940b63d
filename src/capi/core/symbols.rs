//! Building, saving and loading symbols, and looking at their structure.

use std::path::Path;
use std::sync::Arc;

use mxide_graph::Topology;
use mxide_runtime::files;
use mxide_tensor::fallible;
use mxide_tensor::{lock, names};

use crate::boundary::prelude::*;
use crate::registry::def_of;

/// # Safety
/// The `info` of a `_Native` or an `_NDArray` operator is the address of its callbacks.
pub unsafe fn atomic(creator: AtomicSymbolCreator, attrs: Attrs) -> Result<SymbolHandle> {
    let def = def_of(creator)?;
    // SAFETY: the caller's.
    unsafe { crate::foreign::read_callbacks(def, &attrs) }?;
    Symbol::atomic(def, attrs).map(register_symbol)
}

fn symbols(handles: &[SymbolHandle]) -> Result<Vec<Symbol>> {
    handles.iter().map(|&handle| symbol(handle)).collect()
}

pub fn group(handles: &[SymbolHandle]) -> Result<SymbolHandle> {
    Ok(register_symbol(Symbol::group(&symbols(handles)?)))
}

/// The arguments go by position if there are no keys.
pub fn compose(handle: SymbolHandle, name: Option<&str>, keys: &[&str], arguments: &[SymbolHandle]) -> Result<()> {
    let name = name.unwrap_or_default();
    let arguments = symbols(arguments)?;
    let mut composed = symbol(handle)?;
    if keys.is_empty() {
        composed.compose(name, &arguments, &[])?;
    } else {
        composed.compose(name, &[], &keys.iter().copied().zip(arguments).collect::<Vec<_>>())?;
    }
    *lock(&*lookup::<SymbolCell>(handle)?) = composed;
    Ok(())
}

/// Hands out the symbol that `make` makes of another.
pub fn derive(handle: SymbolHandle, out: HandleOut, make: impl FnOnce(&Symbol) -> Result<Symbol>) -> Result<()> {
    out.set(register_symbol(make(&symbol(handle)?)?))
}

pub fn without_amp_casts(symbol: &Symbol) -> Result<Symbol> {
    symbol.copy_without(|op| matches!(op.name(), "amp_cast" | "amp_multicast"))
}

/// Which variables to list, by NNVM's numbers. Any other number lists none.
#[derive(Clone, Copy, PartialEq)]
pub struct Listed(pub c_int);

impl Listed {
    pub const ALL: Self = Self(0);
    pub const ARGUMENTS: Self = Self(1);
    pub const AUXILIARY: Self = Self(2);

    fn includes(self, kind: InputKind) -> bool {
        self == Self::ALL || self == if kind == InputKind::Argument { Self::ARGUMENTS } else { Self::AUXILIARY }
    }
}

pub fn input_names(handle: SymbolHandle, listed: Listed) -> Result<Vec<Arc<str>>> {
    let variables = Topology::new(&symbol(handle)?)?.variables.into_iter();
    Ok(variables.filter(|variable| listed.includes(variable.kind)).map(|variable| variable.name).collect())
}

/// The variables, as new handles.
pub fn input_symbols(handle: SymbolHandle, listed: Listed) -> Result<Vec<SymbolHandle>> {
    let topology = Topology::new(&symbol(handle)?)?;
    let variables = topology.variables.iter().filter(|variable| listed.includes(variable.kind));
    Ok(variables.map(|variable| register_symbol(topology.symbol_of(variable))).collect())
}

/// The parser cannot fail for lack of memory, and its tree of a symbol's JSON takes up to about this many times the text.
pub(crate) fn ensure_room_to_parse(json: &[u8]) -> Result<()> {
    const GROWTH: usize = 32;
    fallible::ensure_room(json.len().saturating_mul(GROWTH))
}

pub fn from_json(json: &str) -> Result<SymbolHandle> {
    ensure_room_to_parse(json.as_bytes())?;
    Symbol::from_json(json.as_bytes(), Mode::current().numpy).map(register_symbol)
}

pub fn to_json(handle: SymbolHandle) -> Result<String> {
    symbol(handle)?.to_json(Mode::current().numpy)
}

pub fn load(path: &Path) -> Result<SymbolHandle> {
    let mut bytes = files::read(path)?;
    ensure_room_to_parse(&bytes)?;
    // Anything but plain JSON stays as it is, to be decoded by its byte order mark or named in the error.
    if bytes.trim_ascii_start().starts_with(b"{") {
        bytes = names::from_bytes(&bytes).as_bytes().to_vec();
    }
    let symbol = Symbol::from_json(&bytes, Mode::current().numpy);
    symbol.map(register_symbol).map_err(|error| error.within(path.display()))
}

pub fn save(handle: SymbolHandle, path: &Path) -> Result<()> {
    let json = to_json(handle)?;
    files::save(path, |file| Ok(file.write_all(&names::to_bytes(&json))?))
}
