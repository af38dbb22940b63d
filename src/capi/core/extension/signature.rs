//! What a library says about one of its operators with given attributes: its inputs, outputs, shapes and types.

use std::ffi::{c_int, c_uint};
use std::ptr::null_mut;

use mxide_graph::params::Param;
use mxide_graph::prelude::*;
use mxide_graph::{Attrs, Subgraph, Symbol, infer_leading};
use mxide_tensor::Format;

use super::abi::{Address, InferCodes};
use super::columns::{NarrowShapes, with_pairs};
use super::library::Library;
use super::operator::Definition;

/// The number of inputs that a pass has appended, which the library's rules do not see.
const EXTRA_INPUTS_KEY: &str = "__ext_extra_inputs__";
const SUBGRAPH_KEY: &str = "subgraph_sym_json";

pub struct Interface {
    pub definition: &'static Definition,
    pub attrs: Attrs,
    subgraph: Option<Subgraph>,
    own_inputs: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub mutated: Vec<usize>,
}

impl Interface {
    pub fn new(definition: &'static Definition, attrs: Attrs, subgraph: Option<&Symbol>) -> Result<Self> {
        let extra = attrs.get(EXTRA_INPUTS_KEY).map_or(Ok(0), |text| u32::parse(text))?;
        let mut new =
            Self { definition, attrs, subgraph: None, own_inputs: 0, inputs: 0, outputs: 1, mutated: Vec::new() };
        if let Some(symbol) = subgraph {
            let subgraph = Subgraph::new(symbol)?;
            (new.own_inputs, new.outputs) = (subgraph.input_names().len(), symbol.output_count());
            new.attrs.insert(SUBGRAPH_KEY.into(), symbol.to_json(false)?);
            (new.mutated, new.subgraph) = (subgraph.mutated_inputs(), Some(subgraph));
        } else if !definition.takes_subgraph {
            new.ask_for_counts()?;
        }
        Ok(Self { inputs: new.own_inputs + extra as usize, ..new })
    }

    fn library(&self) -> &'static Library {
        self.definition.library
    }

    fn ask_for_counts(&mut self) -> Result<()> {
        let Definition { library, parse, mutate, .. } = *self.definition;
        let (mut inputs, mut outputs, mut mutated, mut count) = (-1, -1, null_mut(), 0);
        with_pairs(&self.attrs, |keys, values, pairs| {
            // SAFETY: the library's contract.
            library.call("parseAttrs", |exports| unsafe {
                (exports.parse)(parse, keys, values, pairs, &mut inputs, &mut outputs)
            })?;
            if mutate == 0 {
                return Ok(());
            }
            // SAFETY: the library's contract.
            library.call("mutateInputs", |exports| unsafe {
                (exports.mutated_inputs)(mutate, keys, values, pairs, &mut mutated, &mut count)
            })
        })?;
        // SAFETY: the library's contract.
        let mut mutated = if mutate == 0 { Vec::new() } else { unsafe { library.take(mutated, count) }? };
        ensure!(inputs >= 0 && outputs > 0, "the library says that it has {inputs} inputs and {outputs} outputs");
        ensure!(mutated.iter().all(|at| (0..inputs).contains(at)), "it cannot write to {mutated:?} of {inputs} inputs");
        mutated.sort_unstable();
        mutated.dedup();
        (self.own_inputs, self.outputs) = (inputs as usize, outputs as usize);
        self.mutated = mutated.into_iter().map(|input| input as usize).collect();
        Ok(())
    }

    /// Applies the subgraph's rule, or else the library's once the first input is known.
    fn infer<F: mxide_graph::Fact>(
        &self,
        facts: &mut mxide_graph::Facts<F>,
        rule: impl FnOnce(&[Option<F>]) -> Result<Vec<Option<F>>>,
    ) -> Result<()> {
        if let Some(subgraph) = &self.subgraph {
            return subgraph.infer(facts);
        }
        ensure!(!self.definition.takes_subgraph, "it has no subgraph, so it can only come from a partitioner");
        if self.own_inputs > 0 && facts.input(0).is_none() {
            return Ok(());
        }
        infer_leading(facts, (self.own_inputs, self.outputs), |inputs, outputs, _| {
            let is_complete = inputs.iter().all(|input| input.as_ref().is_some_and(F::is_complete));
            match rule(inputs) {
                Ok(found) => inputs.iter_mut().chain(outputs).zip(found).for_each(|(fact, found)| *fact = found),
                // It may succeed when more is known.
                Err(_) if !is_complete => {}
                Err(error) => return Err(error),
            }
            Ok(())
        })
    }

    pub fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let numpy = shapes.numpy;
        self.infer(shapes, |inputs| {
            let given = NarrowShapes::new(inputs.iter().map(|shape| shape.clone().unwrap_or_default()))?;
            let mut lists: [(*mut *mut c_uint, *mut c_int, _); 2] =
                [self.own_inputs, self.outputs].map(|count| (null_mut(), null_mut(), count as c_int));
            let [(in_dims, in_ranks, in_count), (out_dims, out_ranks, out_count)] = &mut lists;
            with_pairs(&self.attrs, |keys, values, pairs| {
                let (rule, dims, ranks) = (self.definition.shapes, given.dims.as_ptr(), given.ranks.as_ptr());
                // SAFETY: the library's contract.
                self.library().call("inferShape", |exports| unsafe {
                    (exports.infer_shapes)(
                        rule, keys, values, pairs, dims, ranks, *in_count, in_dims, in_ranks, out_dims, out_ranks,
                        *out_count,
                    )
                })
            })?;
            let means_zero = numpy && inputs.iter().all(|shape| shape.as_ref().is_some_and(Shape::is_known));
            let mut found = Vec::new();
            for (dims, ranks, count) in lists {
                // SAFETY: the library's contract.
                unsafe {
                    for (dims, rank) in
                        self.library().take(dims, count)?.into_iter().zip(self.library().take(ranks, count)?)
                    {
                        let shape = crate::boundary::shape_of(&self.library().take(dims, rank)?)?;
                        found.push(if means_zero { Some(shape) } else { shape.from_legacy() });
                    }
                }
            }
            Ok(found)
        })
    }

    /// The codes of the inputs, then those of the outputs, which start as 0.
    fn infer_codes(
        &self,
        what: &str,
        (export, rule): (InferCodes, Address),
        mut codes: Vec<c_int>,
    ) -> Result<Vec<c_int>> {
        codes.resize(self.own_inputs + self.outputs, 0);
        let (inputs, outputs) = codes.split_at_mut(self.own_inputs);
        let (in_count, out_count) = (inputs.len() as c_int, outputs.len() as c_int);
        with_pairs(&self.attrs, |keys, values, pairs| {
            // SAFETY: the library's contract.
            self.library().call(what, |_| unsafe {
                export(rule, keys, values, pairs, inputs.as_mut_ptr(), in_count, outputs.as_mut_ptr(), out_count)
            })
        })?;
        Ok(codes)
    }

    pub fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.infer(dtypes, |inputs| {
            let codes = inputs.iter().map(|dtype| dtype.map_or(-1, DType::code)).collect();
            let codes =
                self.infer_codes("inferType", (self.library().exports.infer_dtypes, self.definition.dtypes), codes)?;
            codes.into_iter().map(|code| (code != -1).then(|| DType::from_code(code)).transpose()).collect()
        })
    }

    /// The formats of the outputs, if the library has a rule for them. Without one, it gets dense arrays.
    pub fn formats(&self, inputs: impl Iterator<Item = Format>) -> Result<Option<Vec<Format>>> {
        if self.definition.storage == 0 || self.definition.takes_subgraph {
            return Ok(None);
        }
        let (rule, codes) =
            ((self.library().exports.infer_storage, self.definition.storage), inputs.map(|format| format as c_int));
        let codes = self.infer_codes("inferSType", rule, codes.take(self.own_inputs).collect())?;
        codes[self.own_inputs..].iter().map(|&code| Format::from_code(code)).collect::<Result<_>>().map(Some)
    }
}
