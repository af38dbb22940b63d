//! A library's operators. One without state is a kernel, and one with state is a procedure that calls a kernel.

use std::ffi::c_int;
use std::ptr::null;
use std::sync::{Arc, Mutex};

use mxide_graph::prelude::*;
use mxide_graph::{Attrs, SparseCall, SparseKernel, Stored, Symbol};
use mxide_runtime::{Mode, NDArray, Procedural, Procedure, invoke};
use mxide_tensor::{Device, Format, lock};

use super::abi::{Address, Texts};
use super::compute::{Direction, State, compute};
use super::library::{Library, name};
use super::signature::Interface;
use super::sparse;
use crate::boundary::{items, texts};

/// An operator's callbacks for the CPU.
pub struct Definition {
    pub library: &'static Library,
    name: &'static str,
    pub takes_subgraph: bool,
    pub forward: Address,
    pub backward: Address,
    pub create_state: Address,
    pub parse: Address,
    pub dtypes: Address,
    pub storage: Address,
    pub shapes: Address,
    pub mutate: Address,
}

impl Definition {
    fn read(library: &'static Library, index: c_int) -> Result<Self> {
        let (mut own_name, mut takes_subgraph, mut rules) = (null(), 0, [0; 5]);
        let mut by_device: [(Texts, *const Address, c_int); 3] = [(null(), null(), 0); 3];
        let ([a, b, c], [parse, dtypes, storage, shapes, mutate]) = (&mut by_device, &mut rules);
        // SAFETY: the library's contract.
        let (name, [forward, backward, create_state]) = unsafe {
            (library.exports.operator)(
                index,
                &mut own_name,
                &mut takes_subgraph,
                &mut a.0,
                &mut a.1,
                &mut a.2,
                &mut b.0,
                &mut b.1,
                &mut b.2,
                &mut c.0,
                &mut c.1,
                &mut c.2,
                parse,
                dtypes,
                storage,
                shapes,
                mutate,
            );
            let for_cpu = by_device.map(|(devices, functions, count)| -> Result<_> {
                let mut pairs = texts(devices, count)?.into_iter().zip(items(functions, count)?);
                Ok(pairs.find(|pair| pair.0 == "cpu").map_or(0, |pair| *pair.1))
            });
            (name(own_name)?, for_cpu)
        };
        let ([parse, dtypes, storage, shapes, mutate], takes_subgraph) = (rules, takes_subgraph != 0);
        let has_rules = takes_subgraph || ![parse, dtypes, shapes].contains(&0);
        ensure!(has_rules, "its operator {name} lacks one of parseAttrs, inferType and inferShape");
        let (forward, backward, create_state) = (forward?, backward?, create_state?);
        Ok(Self {
            library,
            name,
            takes_subgraph,
            forward,
            backward,
            create_state,
            parse,
            dtypes,
            storage,
            shapes,
            mutate,
        })
    }

    fn build(&'static self, attrs: &Attrs) -> Result<Box<dyn Operator>> {
        let operator = Extension::new(Interface::new(self, attrs.clone(), None)?.into(), None);
        Ok(if self.create_state == 0 { Box::new(operator) } else { Box::new(Procedural::new(operator)) })
    }
}

pub fn read_all(library: &'static Library) -> Result<Vec<OpDef>> {
    let def = |index| {
        let definition: &'static _ = Box::leak(Box::new(Definition::read(library, index)?));
        let def = OpDef::from_attrs(definition.name, "An operator from a library.", &["data[]"], Vec::new, |attrs| {
            definition.build(attrs)
        });
        Ok(def.counted_by("").listed_as(|arguments| arguments[0].type_text = "NDArray[]".into()))
    };
    // SAFETY: the library's contract.
    (0..unsafe { (library.exports.operator_count)() }).map(def).collect()
}

#[derive(Clone)]
struct Instance {
    state: Arc<State>,
    /// Shared with the recorded calls, whose backward passes need the state as it is.
    claim: Option<Arc<()>>,
}

struct Extension {
    signature: Arc<Interface>,
    instance: Option<Instance>,
    /// A procedure's last instance, and the inputs that it was made for.
    last: Mutex<Option<(Vec<Spec>, Instance)>>,
}

impl Extension {
    fn new(signature: Arc<Interface>, instance: Option<Instance>) -> Self {
        Self { signature, instance, last: Mutex::default() }
    }

    fn run(&self, direction: Direction, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let state = self.instance.as_ref().map(|instance| &*instance.state);
        compute(&self.signature, state, direction, context, inputs, outputs)
    }
}

impl Signature for Extension {
    fn check(&self) -> Result<()> {
        let Definition { forward, create_state, .. } = *self.signature.definition;
        ensure!(forward != 0 || create_state != 0, NotImplemented: "the library has no version of it for the CPU");
        Ok(())
    }

    fn inputs(&self, _: Names) -> Names {
        Names::numbered("data", self.signature.inputs)
    }

    fn outputs(&self) -> Names {
        Names::outputs(self.signature.outputs)
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        self.signature.mutated.clone()
    }

    fn subgraph_count(&self) -> usize {
        self.signature.definition.takes_subgraph.into()
    }

    fn set_subgraphs(&mut self, subgraphs: &[Symbol]) -> Result<()> {
        self.signature =
            Interface::new(self.signature.definition, self.signature.attrs.clone(), subgraphs.first())?.into();
        Ok(())
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.signature.shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.signature.dtypes(dtypes)
    }
}

impl Operator for Extension {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        // A rule that refuses dense inputs must be asked again in each call, to say so.
        let formats = self.signature.formats(std::iter::repeat(Format::Dense));
        let makes_sparse =
            !formats.is_ok_and(|formats| formats.into_iter().flatten().all(|format| !format.is_sparse()));
        Traits { is_random: true, makes_sparse, ..Traits::default() }
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        let Some(formats) = self.signature.formats(inputs.iter().map(|input| input.0))? else { return Ok(None) };
        let (signature, state) = (self.signature.clone(), self.instance.clone().map(|instance| instance.state));
        let run = move |formats: Vec<_>| {
            move |call: &SparseCall| sparse::compute(&signature, state.as_deref(), &formats, call)
        };
        Ok(Some(SparseKernel::with_many(formats.clone(), run(formats))))
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let Definition { name, backward, .. } = *self.signature.definition;
        ensure!(backward != 0 || self.instance.is_some(), "the library gives it no gradient on the CPU");
        let (inputs, outputs) = (g.inputs(), 0..g.output_count());
        let mut operands: Vec<_> = outputs.clone().map(|output| g.grad(output)).collect();
        operands.extend(inputs.iter().copied().chain(outputs.map(|output| g.output(output))));
        let (gradient, specs) = (Gradient(Self::new(self.signature.clone(), self.instance.clone())), g.specs(&inputs));
        let gradients = g.add(Op::internal(name, gradient), &operands, specs);
        gradients.into_iter().enumerate().try_for_each(|(input, gradient)| g.set(input, |_| Ok(gradient)))
    }
}

impl Kernel for Extension {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        self.run(Direction::Forward, context, inputs, outputs)
    }
}

impl Procedure for Extension {
    fn formats(&self, inputs: &[Stored]) -> Result<Vec<Format>> {
        Ok(self.signature.formats(inputs.iter().map(|input| input.0))?.unwrap_or_default())
    }

    fn makes_sparse(&self) -> bool {
        self.traits().makes_sparse
    }

    fn call(&self, mode: Mode, inputs: &[&NDArray], _: &[Option<Spec>]) -> Result<Vec<NDArray>> {
        let arrays = inputs.iter().map(|input| input.array()).collect::<Result<Vec<_>>>()?;
        let specs: Vec<_> = arrays.iter().map(|array| array.spec().clone()).collect();
        let is_free = |instance: &Instance| instance.claim.as_ref().is_none_or(|claim| Arc::strong_count(claim) == 1);
        let mut last = lock(&self.last);
        let state = match last.take().filter(|(known, instance)| *known == specs && is_free(instance)) {
            Some((_, instance)) => instance.state,
            None => {
                State::new(&self.signature, arrays.first().map_or(Device::CPU, |first| first.device()), &specs)?.into()
            }
        };
        let instance = Instance { state, claim: mode.is_recording.then(Arc::default) };
        *last = Some((specs, instance.clone()));
        drop(last);
        let kernel = Op::internal(self.signature.definition.name, Self::new(self.signature.clone(), Some(instance)));
        Ok(invoke(&kernel, mode, inputs, &[])?.into_vec())
    }
}

/// From the outputs' gradients, the inputs and the outputs.
struct Gradient(Extension);

impl GivenOutputs for Gradient {}

impl Operator for Gradient {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn traits(&self) -> Traits {
        Traits::RANDOM
    }
}

impl Kernel for Gradient {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        // A library may leave out the gradients that it has no use for.
        outputs.iter_mut().for_each(|output| output.bytes.fill(0));
        self.0.run(Direction::Backward, context, inputs, outputs)
    }
}
