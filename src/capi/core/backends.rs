//! Rewrites that are asked for by name.

use std::io::Write;

use mxide_graph::Topology;
use mxide_rewrite::backend::{self, Hints, Parameters, Request};
use mxide_tensor::Shape;

use crate::boundary::prelude::*;

fn owned(names: Vec<&str>) -> Vec<String> {
    names.into_iter().map(String::from).collect()
}

/// Chooses the operators that a back end groups from now on, or forgets them.
pub fn choose_operators(backend: &str, operators: Option<Vec<&str>>) -> Result<()> {
    backend::choose_operators(backend, operators.map(owned))
}

/// Applies a back end without arrays or options.
pub fn apply(symbol: &Symbol, backend: &str, operators: Option<Vec<&str>>) -> Result<Symbol> {
    let mut request = Request { operators: operators.map(owned), numpy: Mode::current().numpy, ..Request::default() };
    let result = backend::optimize(symbol, backend, &mut request)?;
    let made = request.made.arguments.len() + request.made.auxiliary.len();
    ensure!(made == 0, "{backend} makes {made} arrays, which only MXOptimizeForBackend can return");
    Ok(result)
}

/// Where the arrays that a pass made go. As in MXNet, the two lists are never freed.
pub struct MadeOut<'a> {
    arrays: ListOut<'a, c_int, NDArrayHandle>,
    names: Out<'a, *mut *mut c_char>,
}

impl MadeOut<'_> {
    /// # Safety
    /// As for [`Out::new`].
    pub unsafe fn new(len: *mut c_int, arrays: *mut *mut NDArrayHandle, names: *mut *mut *mut c_char) -> Self {
        // SAFETY: the caller's.
        unsafe { Self { arrays: ListOut::new(len, arrays), names: Out::new(names) } }
    }

    /// A caller that expects none may pass null pointers.
    fn set(self, made: Vec<(String, Array)>) -> Result<()> {
        if made.is_empty() {
            return Ok(());
        }
        let names = Forever::texts(made.iter().map(|(name, _)| &**name));
        self.names.set(names.0.as_ptr().cast_mut().cast())?;
        self.arrays.set_forever(Forever::new(made.into_iter().map(|(_, array)| register_array(array))))
    }
}

/// The arguments of `MXOptimizeForBackend`.
pub struct Optimization<'a> {
    pub backend: &'a str,
    pub options: Attrs,
    /// In the order of the symbol's arguments and auxiliary states. Any may be null.
    pub arguments: &'a [NDArrayHandle],
    pub auxiliary: &'a [NDArrayHandle],
    pub shapes: Named<'a, Shape>,
    pub dtypes: Named<'a, DType>,
    pub skips_inference: bool,
}

impl Optimization<'_> {
    /// The arrays that are not null, by the names of the variables of a kind.
    fn named(&self, topology: &Topology, kind: InputKind) -> Result<Vec<(String, Array)>> {
        let handles = if kind == InputKind::Argument { self.arguments } else { self.auxiliary };
        let (given, count) = (handles.len(), topology.variables_of(kind).count());
        let are_enough = given == 0 || given >= count || self.skips_inference;
        ensure!(are_enough, "{given} arrays were given for {count} inputs of the kind {kind:?}");
        let pairs = topology.variables_of(kind).zip(handles).filter(|(_, handle)| !handle.is_null());
        pairs.map(|(variable, &handle)| Ok((variable.name.to_string(), lookup::<NDArray>(handle)?.array()?))).collect()
    }

    fn hints(&self, given: &Parameters) -> Option<Hints> {
        if self.skips_inference || (self.arguments.is_empty() && self.auxiliary.is_empty()) {
            return None;
        }
        let mut hints = Hints::default();
        hints.shapes.extend(self.shapes.iter().map(|(&name, shape)| (name.into(), shape.clone())));
        hints.dtypes.extend(self.dtypes.iter().map(|(&name, &dtype)| (name.into(), dtype)));
        for (name, array) in given.arguments.iter().chain(&given.auxiliary) {
            hints.shapes.insert(name.clone(), array.shape().clone());
            hints.dtypes.insert(name.clone(), array.spec().dtype);
        }
        Some(hints)
    }

    pub fn apply(self, symbol: &Symbol, new_arguments: MadeOut, new_auxiliary: MadeOut) -> Result<Symbol> {
        // As in MXNet, a program that asks for a back end which this build lacks goes on without it.
        if let Err(error) = backend::check_exists(self.backend) {
            let _ = writeln!(std::io::stderr(), "mxide: the symbol is left as it is: {error}");
            return symbol.deep_copy();
        }
        let topology = Topology::new(symbol)?;
        let given = Parameters {
            arguments: self.named(&topology, InputKind::Argument)?,
            auxiliary: self.named(&topology, InputKind::Auxiliary)?,
        };
        let hints = self.hints(&given);
        let numpy = Mode::current().numpy;
        let mut request = Request { options: self.options, given, hints, numpy, ..Request::default() };
        let result = backend::optimize(symbol, self.backend, &mut request)?;
        new_arguments.set(request.made.arguments)?;
        new_auxiliary.set(request.made.auxiliary)?;
        Ok(result)
    }
}
