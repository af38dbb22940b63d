//! Inferring a symbol's shapes and types.

use mxide_graph::Topology;
use mxide_tensor::Shape;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::boundary::prelude::*;

/// The given facts by value. Without names, they are the arguments' in order.
fn by_value<F: Clone>(topology: &Topology, names: &[&str], facts: Vec<Option<F>>) -> Result<FxHashMap<usize, F>> {
    let arguments = || topology.variables_of(InputKind::Argument);
    if names.is_empty() {
        ensure!(
            facts.len() <= arguments().count(),
            "{} values were given for {} arguments",
            facts.len(),
            arguments().count()
        );
        return Ok(arguments().zip(facts).filter_map(|(argument, fact)| Some((argument.value, fact?))).collect());
    }
    let known: FxHashSet<_> = topology.variables.iter().map(|variable| &*variable.name).collect();
    if let Some(name) = names.iter().find(|&name| !known.contains(name)) {
        let candidates: Vec<_> = arguments().take(20).map(|argument| &*argument.name).collect();
        bail!("the symbol has no argument {name:?}; its first are {}", candidates.join(", "));
    }
    let named: FxHashMap<_, _> = names.iter().copied().zip(facts).collect();
    Ok(topology
        .variables
        .iter()
        .filter_map(|variable| Some((variable.value, named.get(&*variable.name)?.clone()?)))
        .collect())
}

/// The values of the arguments, of the outputs and of the auxiliary states.
fn reported_values(topology: &Topology) -> [Vec<usize>; 3] {
    let of = |kind| topology.variables_of(kind).map(|variable| variable.value).collect();
    [of(InputKind::Argument), topology.outputs.clone(), of(InputKind::Auxiliary)]
}

/// How much must be found for the result to be called complete.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Whole,
    Partial,
}

/// Where a list of shapes goes: its length, the ranks and the dimensions.
pub struct ShapesOut<'a, N: Default, R, D> {
    len: Out<'a, N>,
    ranks: Out<'a, *const R>,
    dims: Out<'a, *mut *const D>,
    site: Site,
}

impl<N: Default + TryFrom<usize>, R: Integer, D: Integer> ShapesOut<'_, N, R, D> {
    /// # Safety
    /// As for [`Out::new`].
    #[track_caller]
    pub unsafe fn new(len: *mut N, ranks: *mut *const R, dims: *mut *mut *const D) -> Self {
        // SAFETY: the caller's.
        unsafe { Self { len: Out::new(len), ranks: Out::new(ranks), dims: Out::new(dims), site: Site::here() } }
    }

    fn set(self, shapes: Vec<Option<Shape>>) -> Result<()> {
        let (ranks, dims): (Vec<R>, Vec<Vec<D>>) =
            shapes.iter().map(|shape| dims_of::<R, D>(shape.as_ref())).collect::<Result<_>>()?;
        self.site.keep(|arena| {
            let addresses: Vec<_> = dims.iter().map(|dims| arena.items(dims).cast_const()).collect();
            self.dims.set(arena.items(&addresses))?;
            self.ranks.set(arena.items(&ranks))
        })?;
        self.len.set_len(shapes.len())
    }
}

/// What was found for the arguments, the outputs and the auxiliary states.
pub struct Found<F> {
    lists: [Vec<Option<F>>; 3],
    is_complete: bool,
}

impl<F: Clone> Found<F> {
    fn new(topology: &Topology, facts: &[Option<F>], is_complete: bool) -> Self {
        let facts_of = |values: Vec<usize>| values.into_iter().map(|value| facts[value].clone()).collect();
        Self { lists: reported_values(topology).map(facts_of), is_complete }
    }
}

impl Found<Shape> {
    pub fn hand_out<N: Default + TryFrom<usize>>(
        self,
        lists: [ShapesOut<N, impl Integer, impl Integer>; 3],
        complete: Out<c_int>,
    ) -> Result<()> {
        lists.into_iter().zip(self.lists).try_for_each(|(out, shapes)| out.set(shapes))?;
        complete.set(self.is_complete.into())
    }
}

impl Found<DType> {
    pub fn hand_out(self, lists: [ListOut<u32, c_int>; 3], complete: Out<c_int>) -> Result<()> {
        for (out, dtypes) in lists.into_iter().zip(self.lists) {
            out.set(dtypes.into_iter().map(|dtype| dtype.map_or(-1, DType::code)))?;
        }
        complete.set(self.is_complete.into())
    }
}

pub fn shapes(handle: SymbolHandle, names: &[&str], given: Vec<Option<Shape>>, extent: Extent) -> Result<Found<Shape>> {
    let topology = Topology::new(&symbol(handle)?)?;
    let given = by_value(&topology, names, given)?;
    let numpy = Mode::current().numpy;
    let shapes = topology.infer_shapes(|variable| given.get(&variable.value).cloned(), numpy)?;
    let are_all_known = shapes.iter().all(|shape| shape.as_ref().is_some_and(Shape::is_known));
    Ok(Found::new(&topology, &shapes, are_all_known || extent == Extent::Partial))
}

/// An unknown type has the code -1.
pub fn dtypes(handle: SymbolHandle, names: &[&str], codes: &[c_int], extent: Extent) -> Result<Found<DType>> {
    let topology = Topology::new(&symbol(handle)?)?;
    let given = codes.iter().map(|&code| (code != -1).then(|| DType::from_code(code)).transpose());
    let given = by_value(&topology, names, given.collect::<Result<_>>()?)?;
    let dtypes = topology.infer_dtypes(|variable| given.get(&variable.value).copied())?;
    let are_all_known = dtypes.iter().all(Option::is_some);
    Ok(Found::new(&topology, &dtypes, are_all_known || extent == Extent::Partial))
}
