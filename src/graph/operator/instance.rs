use std::any::Any;
use std::ops::Deref;
use std::sync::Arc;

use mxide_kernels::expression::Program;
use mxide_tensor::{DType, Error, Result, Shape, Spec, ensure, error};
use smallvec::SmallVec;

use super::{Compute, Fact, Facts, Kernel, Names, OpDef, Operator, Registry, Traits};
use crate::fusion::Purpose;
use crate::params::plain_attrs;
use crate::passes::{Call, GradientOp, read_by_gradient};
use crate::{Attrs, Lru, Symbol};

/// The most inputs, and the most outputs, that one operator may have.
const MOST_ENDS: usize = 1 << 20;

/// How deep subgraphs may lie in subgraphs. Walks recurse there, and JSON of this depth can still be read.
const MOST_NESTING: usize = 24;
/// One activation or normalisation serves all the layers of a network.
const MOST_COMPILED: usize = 64;
const MOST_INFERRED: usize = 16;

/// An [`Operator`] that can be shared, with the answers that it always gives.
#[derive(Clone)]
pub struct Op(Arc<Instance>);

struct Instance {
    name: &'static str,
    source: Option<(&'static OpDef, Attrs, Vec<Symbol>)>,
    operator: Box<dyn Operator>,
    traits: Traits,
    nesting: usize,
    inputs: Names,
    outputs: Names,
    mutated: Vec<usize>,
    inference: Option<Op>,
    compiled: Lru<CallLayouts, Option<CompiledCall>, MOST_COMPILED>,
    gradients: Lru<(Call, Vec<bool>), Option<Arc<GradientOp>>, MOST_COMPILED>,
    inferred: Lru<Question, Arc<[Spec]>, MOST_INFERRED>,
    reads: Lru<Call, Arc<[bool]>, MOST_INFERRED>,
}

/// All that the plan for one call depends on.
#[derive(PartialEq)]
pub struct CallLayouts {
    /// Of the inputs, and then of the outputs.
    pub specs: Vec<Spec>,
    /// Whether each input is NHWC (channels-last), and then whether each output may be.
    pub is_nhwc: SmallVec<[bool; 8]>,
    pub purpose: Purpose,
    pub numpy: bool,
}

#[derive(Clone)]
pub struct CompiledCall {
    pub plan: Op,
    /// The outputs that it leaves NHWC.
    pub nhwc_outputs: SmallVec<[usize; 2]>,
}

/// What the rules were asked.
struct Question {
    inputs: Vec<Spec>,
    given: Vec<Option<Spec>>,
    numpy: bool,
}

fn nesting_of(symbol: &Symbol) -> Result<usize> {
    Ok(crate::Topology::new(symbol)?.nodes.iter().flat_map(|node| &node.op).map(|op| op.0.nesting).max().unwrap_or(0))
}

impl Op {
    /// An operator that passes make, which is in no registry and cannot be saved.
    pub fn internal(name: &'static str, operator: impl Operator) -> Self {
        Self::assemble(name, Box::new(operator), Names::of(&[]), None, 0)
    }

    pub fn parse(def: &'static OpDef, attrs: Attrs) -> Result<Self> {
        Self::with_subgraphs(def, attrs, Vec::new())
    }

    pub fn named(name: &str, params: &[(&str, &dyn ToString)]) -> Result<Self> {
        let attrs = params.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        Self::parse(Registry::global().find(name)?, attrs)
    }

    pub fn with_subgraphs(def: &'static OpDef, attrs: Attrs, subgraphs: Vec<Symbol>) -> Result<Self> {
        let attrs = plain_attrs(attrs);
        let build = || {
            let nesting = subgraphs.iter().try_fold(0, |most, body| nesting_of(body).map(|own| most.max(own + 1)))?;
            ensure!(nesting <= MOST_NESTING, "subgraphs nested {nesting} deep exceed the limit of {MOST_NESTING}");
            let mut operator = def.build(&attrs)?;
            operator.signature().check()?;
            if !subgraphs.is_empty() {
                let count = operator.signature().subgraph_count();
                ensure!(subgraphs.len() == count, "it takes {count} subgraphs, not {}", subgraphs.len());
                let signature = operator.signature_mut().ok_or_else(|| error!("it takes no subgraphs"))?;
                signature.set_subgraphs(&subgraphs)?;
            }
            let op = Self::assemble(def.name(), operator, def.input_names(), Some((def, attrs, subgraphs)), nesting);
            let ends = op.input_count().max(op.output_count());
            ensure!(ends <= MOST_ENDS, "{ends} inputs or outputs exceed the limit of {MOST_ENDS}");
            Ok(op)
        };
        build().map_err(|error| error.within(format_args!("operator {}", def.name())))
    }

    fn assemble(
        name: &'static str,
        operator: Box<dyn Operator>,
        declared: Names,
        source: Option<(&'static OpDef, Attrs, Vec<Symbol>)>,
        nesting: usize,
    ) -> Self {
        let signature = operator.signature();
        let mut traits = operator.traits();
        traits.makes_sparse |= matches!(operator.compute(), Compute::Sparse);
        Self(Arc::new(Instance {
            name,
            source,
            traits,
            nesting,
            inputs: signature.inputs(declared),
            outputs: signature.outputs(),
            mutated: signature.mutated_inputs(),
            inference: operator.for_inference(),
            operator,
            compiled: Lru::default(),
            gradients: Lru::default(),
            inferred: Lru::default(),
            reads: Lru::default(),
        }))
    }

    /// This operator for one more executor: itself, unless it is a procedure, which may have state.
    pub fn fresh(&self) -> Result<Self> {
        if self.is_opaque() { self.parsed_again() } else { Ok(self.clone()) }
    }

    /// An equal operator that shares nothing with this one, if it is a registered one.
    pub fn parsed_again(&self) -> Result<Self> {
        match &self.0.source {
            Some((def, attrs, subgraphs)) => Self::with_subgraphs(def, attrs.clone(), subgraphs.clone()),
            None => Ok(self.clone()),
        }
    }

    pub fn name(&self) -> &'static str {
        self.0.name
    }

    /// What it was parsed from.
    pub fn source(&self) -> Option<(&'static OpDef, &Attrs)> {
        self.0.source.as_ref().map(|(def, attrs, _)| (*def, attrs))
    }

    pub fn subgraphs(&self) -> &[Symbol] {
        self.0.source.as_ref().map_or(&[], |source| &source.2)
    }

    pub fn traits(&self) -> &Traits {
        &self.0.traits
    }

    pub fn input_names(&self) -> &Names {
        &self.0.inputs
    }

    pub fn monitored_input_names(&self) -> Names {
        match self.source() {
            Some((def, _)) if def.is_monitored_by_position => Names::numbered("input", self.input_count()),
            _ => self.0.inputs.clone(),
        }
    }

    pub fn output_names(&self) -> &Names {
        &self.0.outputs
    }

    pub fn input_count(&self) -> usize {
        self.0.inputs.len()
    }

    pub fn output_count(&self) -> usize {
        self.0.outputs.len()
    }

    pub fn visible_output_count(&self) -> usize {
        self.output_count() - self.signature().hidden_outputs()
    }

    pub fn mutated(&self) -> &[usize] {
        &self.0.mutated
    }

    /// See [`Operator::for_inference`].
    pub fn inference_twin(&self) -> Option<&Self> {
        self.0.inference.as_ref()
    }

    pub fn is_view(&self) -> bool {
        matches!(self.compute(), Compute::View)
    }

    pub fn is_composite(&self) -> bool {
        matches!(self.compute(), Compute::Composite(_))
    }

    pub fn is_opaque(&self) -> bool {
        matches!(self.compute(), Compute::Opaque(_) | Compute::Recorded)
    }

    pub fn expression(&self) -> Option<&Program> {
        if let Compute::Expression(program) = self.compute() { Some(program) } else { None }
    }

    pub fn kernel(&self) -> Option<&dyn Kernel> {
        match self.compute() {
            Compute::Kernel(kernel) => Some(kernel),
            Compute::Dynamic(kernel) => Some(kernel),
            _ => None,
        }
    }

    /// For a caller that knows it to have one.
    pub fn require_kernel(&self) -> Result<&dyn Kernel> {
        self.kernel().ok_or_else(|| error!("it has no kernel for dense arrays"))
    }

    /// See [`Kernel::can_add`].
    pub fn can_add(&self, output: usize) -> bool {
        self.kernel().is_some_and(|kernel| kernel.can_add(output))
    }

    /// See [`Kernel::cache_key`].
    pub fn cache_key(&self) -> Option<String> {
        self.kernel()?.cache_key()
    }

    /// Its elementwise definition for a first output of some type.
    pub fn expression_for(&self, output: DType) -> Option<&Program> {
        if output.is_float() { self.expression() } else { self.integer_expression().or(self.expression()) }
    }

    pub fn downcast<T: Operator>(&self) -> Option<&T> {
        (&*self.0.operator as &dyn Any).downcast_ref()
    }

    /// The input that a kernel's output starts as, counting the mutated inputs that follow the true outputs.
    pub fn start_of(&self, output: usize, output_count: usize) -> Option<usize> {
        let first_mutated = output_count - self.mutated().len();
        if output < first_mutated { self.kernel()?.seed(output) } else { Some(self.mutated()[output - first_mutated]) }
    }

    /// What it is compiled to for some calls. `None` where it runs as it is.
    pub fn compiled_calls(&self) -> &Lru<CallLayouts, Option<CompiledCall>, MOST_COMPILED> {
        &self.0.compiled
    }

    /// Its gradient as one operator, for a call and for the outputs that have a gradient.
    pub fn gradient_ops(&self) -> &Lru<(Call, Vec<bool>), Option<Arc<GradientOp>>, MOST_COMPILED> {
        &self.0.gradients
    }

    /// For each input of a call, and then for each output, whether the gradient reads it. All count if there is none.
    pub fn read_by_gradient(&self, call: Call) -> Arc<[bool]> {
        if let Some(reads) = self.0.reads.find(|known| *known == call) {
            return reads;
        }
        let all = || vec![true; call.inputs.len() + call.outputs.len()];
        let reads: Arc<[bool]> = read_by_gradient(self, &call).unwrap_or_else(|_| all()).into();
        self.0.reads.insert(call, reads.clone());
        reads
    }

    /// Applies the shape rule or the type rule.
    pub fn infer<F: Fact>(&self, inputs: &mut [Option<F>], outputs: &mut [Option<F>], numpy: bool) -> Result<()> {
        self.infer_at("", inputs, outputs, numpy)
    }

    /// As [`infer`](Self::infer), for a node that has a name.
    pub fn infer_at<F: Fact>(
        &self,
        node: &str,
        inputs: &mut [Option<F>],
        outputs: &mut [Option<F>],
        numpy: bool,
    ) -> Result<()> {
        // The operators of `mx.np` have scalars and empty axes, whatever semantics the program has chosen.
        let numpy = numpy || self.0.source.as_ref().is_some_and(|(def, ..)| def.is_for_numpy());
        let mut facts = Facts { op: self, node, inputs, outputs, numpy };
        F::apply_rule(self.signature(), &mut facts).map_err(|error| facts.with_inputs(error))
    }

    /// The outputs for known inputs. `given` says what is already known of an output.
    pub fn infer_outputs<'a>(
        &self,
        inputs: impl Iterator<Item = &'a Spec> + Clone,
        given: impl Fn(usize) -> Option<&'a Spec>,
        numpy: bool,
    ) -> Result<SmallVec<[Spec; 1]>> {
        let shapes = self.infer_forward(
            inputs.clone().map(|input| input.shape.clone()),
            |at| Some(given(at)?.shape.clone()),
            numpy,
        )?;
        let dtypes = self.infer_forward(inputs.map(|input| input.dtype), |at| Some(given(at)?.dtype), numpy)?;
        let complete = |(index, (shape, dtype)): (usize, (Option<Shape>, Option<_>))| {
            let shape = shape.ok_or_else(|| error!("the shape of output {index} cannot be inferred"))?;
            let spec = Spec::new(shape, dtype.ok_or_else(|| error!("the type of output {index} cannot be inferred"))?);
            spec.check().map(|()| spec)
        };
        shapes.into_iter().zip(dtypes).enumerate().map(complete).collect()
    }

    /// As [`infer_outputs`](Self::infer_outputs), for an operator that is called again and again.
    pub fn recall_outputs<'a>(
        &self,
        inputs: impl Iterator<Item = &'a Spec> + Clone,
        given: impl Fn(usize) -> Option<&'a Spec>,
        numpy: bool,
    ) -> Result<Arc<[Spec]>> {
        let is_same = |known: &Question| {
            let has_given = || known.given.iter().enumerate().all(|(index, known)| known.as_ref() == given(index));
            known.numpy == numpy && known.inputs.iter().eq(inputs.clone()) && has_given()
        };
        if let Some(outputs) = self.0.inferred.find(is_same) {
            return Ok(outputs);
        }
        let outputs: Arc<[Spec]> = self.infer_outputs(inputs.clone(), &given, numpy)?.into_vec().into();
        let given = (0..outputs.len()).map(|index| given(index).cloned()).collect();
        self.0.inferred.insert(Question { inputs: inputs.cloned().collect(), given, numpy }, outputs.clone());
        Ok(outputs)
    }

    /// One rule's conclusions about the outputs.
    pub fn infer_forward<F: Fact>(
        &self,
        inputs: impl Iterator<Item = F>,
        given: impl Fn(usize) -> Option<F>,
        numpy: bool,
    ) -> Result<SmallVec<[Option<F>; 1]>> {
        let mut inputs: SmallVec<[_; 4]> = inputs.map(Some).collect();
        let mut outputs: SmallVec<_> = (0..self.output_count()).map(given).collect();
        self.infer(&mut inputs, &mut outputs, numpy)?;
        Ok(outputs)
    }

    /// Names this operator, and the node if it has a name, in an error.
    pub fn blame(&self, error: Error, node: &str) -> Error {
        match (self.name(), node) {
            ("", _) => error,
            (name, "") => error.within(format_args!("operator {name}")),
            (name, node) => error.within(format_args!("operator {name} ({node})")),
        }
    }
}

impl Deref for Op {
    type Target = dyn Operator;

    fn deref(&self) -> &dyn Operator {
        &*self.0.operator
    }
}
