//! Joining and splitting arrays, and giving them the rank for that.

use mxide_graph::params::Params;
use mxide_graph::prelude::*;
use mxide_ops_tensor::{Concat, SplitAt, Stack};

use crate::building::{concat, with_rank};
use crate::recipe::{Composed, Recipe};

params! {
    struct Count {
        /// The number of inputs.
        num_args: i32,
    }
}

fn check_count(count: i32) -> Result<()> {
    ensure!(count > 0, "num_args must be positive, but is {count}");
    Ok(())
}

fn at_least<const RANK: usize>(shape: &Shape) -> Shape {
    match shape[..] {
        [len] if RANK == 3 => [1, len, 1].into(),
        [rows, columns] if RANK == 3 => [rows, columns, 1].into(),
        _ => with_rank(shape, RANK.max(shape.len())),
    }
}

/// Gives each input a new shape, and an output of its own.
struct AtLeast(Count, fn(&Shape) -> Shape);

impl Recipe for AtLeast {
    fn check(&self) -> Result<()> {
        check_count(self.0.num_args)
    }

    fn inputs(&self, _: Names) -> Names {
        Names::numbered("ary", self.0.num_args as usize)
    }

    fn outputs(&self) -> Names {
        Names::outputs(self.0.num_args as usize)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        (1..dtypes.input_count())
            .for_each(|index| dtypes.suggest_input(index, dtypes.output(index).or(dtypes.input(0))));
        (0..dtypes.input_count()).try_for_each(|index| dtypes.same([index], [index]))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        for index in 0..shapes.input_count() {
            shapes.partial_input(index).map_or(Ok(()), |input| shapes.set_output(index, self.1(&input)))?;
        }
        Ok(())
    }

    fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        inputs.iter().map(|&input| graph.reshape(input, self.1(&graph.shape(input)))).collect()
    }
}

#[derive(Clone, Copy)]
enum Joining {
    Along(i32),
    Flat,
    Rows,
    Columns,
    Horizontal,
    Depth,
}

struct Join(i32, Joining);

impl Join {
    fn is_named_as_stack(&self) -> bool {
        matches!(self.1, Joining::Rows | Joining::Columns)
    }

    /// The shape that an input is joined in.
    fn part(&self, shape: &Shape) -> Shape {
        match self.1 {
            Joining::Flat => [if shape.is_known() { shape.size() } else { UNKNOWN }].into(),
            Joining::Rows => at_least::<2>(shape),
            Joining::Columns if shape.len() < 2 => [shape.size(), 1].into(),
            Joining::Horizontal => at_least::<1>(shape),
            Joining::Depth => at_least::<3>(shape),
            Joining::Along(_) | Joining::Columns => shape.clone(),
        }
    }

    fn concat(&self, first: &Shape) -> Concat {
        let dim = match self.1 {
            Joining::Along(axis) => axis,
            Joining::Flat | Joining::Rows => 0,
            Joining::Columns => 1,
            Joining::Horizontal => (first.len() > 1).into(),
            Joining::Depth => 2,
        };
        Concat { num_args: self.0, dim }
    }

    fn joined(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Values> {
        let parts = inputs.iter().map(|&input| graph.reshape(input, self.part(&graph.shape(input))));
        let parts: Values = parts.collect::<Result<_>>()?;
        let first = graph.shape(parts[0]);
        Ok(concat(graph, &parts, first.axis(self.concat(&first).dim)?)?.alone())
    }
}

impl Signature for Join {
    fn check(&self) -> Result<()> {
        check_count(self.0)
    }

    fn inputs(&self, _: Names) -> Names {
        Names::numbered(if self.is_named_as_stack() { "arg" } else { "data" }, self.0 as usize)
    }

    fn outputs(&self) -> Names {
        Names::of(&[if self.is_named_as_stack() { "output" } else { "out" }])
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        if let Joining::Along(dim) = self.1 {
            return Concat { num_args: self.0, dim }.shapes(shapes);
        }
        let inputs: Vec<_> = (0..shapes.input_count()).map(|input| shapes.partial_input(input)).collect();
        let mut parts: Vec<_> = inputs.iter().map(|input| Some(self.part(input.as_ref()?))).collect();
        let Some(concat) = parts.iter().flatten().next().map(|first| self.concat(first)) else { return Ok(()) };
        let mut whole = [shapes.partial_output(0)];
        Op::internal("", concat).infer(&mut parts, &mut whole, true)?;
        // An input that is joined as it is, or as a row, learns from the others.
        for (index, (input, part)) in inputs.iter().zip(parts).enumerate() {
            match input.as_ref().zip(part) {
                Some((input, part)) if input.len() == part.len() => shapes.set_input(index, part)?,
                Some((input, part)) if input.len() == 1 && matches!(self.1, Joining::Rows) => {
                    shapes.set_input(index, [part[1]])?;
                }
                _ => {}
            }
        }
        whole.into_iter().flatten().try_for_each(|whole| shapes.set_output(0, whole))
    }
}

impl Operator for Join {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        g.by_expansion(|graph, inputs, _| self.joined(graph, inputs))
    }
}

impl Kernel for Join {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let shapes: Vec<_> = inputs.iter().map(|input| self.part(input.shape)).collect();
        let parts: Vec<_> = inputs.iter().zip(&shapes).map(|(input, shape)| input.reshaped(shape)).collect();
        self.concat(&shapes[0]).cpu(context, &parts, outputs)
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let parts: Vec<_> = inputs.iter().map(|input| input.reshaped(self.part(&input.shape))).collect();
        self.concat(&parts[0].shape).gpu(gpu, context, &parts, outputs)
    }
}

params! {
    struct Concatenate {
        /// The number of inputs.
        num_args: i32,
        /// The axis to join along. With None the inputs are flattened.
        axis: Option<i32> = Some(0),
    }
}

/// Splits the second axis, or a vector's only one.
struct SplitColumns(SplitAt);

impl SplitColumns {
    fn for_shape(&self, input: &Shape) -> SplitAt {
        SplitAt { axis: (input.len() > 1).into(), ..self.0.clone() }
    }
}

impl Signature for SplitColumns {
    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn outputs(&self) -> Names {
        self.0.outputs()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.partial_input(0).map_or(Ok(()), |input| self.for_shape(&input).shapes(shapes))
    }
}

impl Operator for SplitColumns {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        self.for_shape(&g.input_spec(0).shape).gradient(g)
    }
}

impl Kernel for SplitColumns {
    fn operands(&self) -> Operands {
        self.0.operands()
    }

    fn cpu(&self, context: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        self.for_shape(inputs[0].shape).cpu(context, inputs, outputs)
    }

    fn gpu(&self, gpu: &Session, context: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        self.for_shape(&inputs[0].shape).gpu(gpu, context, inputs, outputs)
    }
}

pub fn operators() -> Vec<OpDef> {
    let raising = |name, about, shape: fn(&Shape) -> Shape| {
        OpDef::new(name, about, &["arys[]"], move |count| Composed(AtLeast(count, shape)))
    };
    let counted =
        |name, about, how| OpDef::new(name, about, &["data[]"], move |Count { num_args }| Join(num_args, how));
    // MXNet lists the parameters of Concat for these, and for _npi_concatenate.
    let like_concat =
        |name, about, how| OpDef::new(name, about, &["data[]"], move |Concat { num_args, .. }| Join(num_args, how));
    let about = "Joins arrays along axis, which is 0 by default; with None they are flattened.";
    vec![
        raising("_np_atleast_1d", "Makes scalars into vectors.", at_least::<1>),
        raising("_np_atleast_2d", "Makes scalars and vectors into matrices of one row.", at_least::<2>),
        raising("_np_atleast_3d", "Adds axes of length 1 to arrays of fewer than three.", at_least::<3>),
        OpDef::from_attrs("_npi_concatenate", about, &["data[]"], Concat::fields, |attrs| {
            let Concatenate { num_args, axis } = Concatenate::parse(attrs)?;
            Ok(Box::new(Join(num_args, axis.map_or(Joining::Flat, Joining::Along))))
        }),
        counted("_npi_vstack", "Joins arrays along the first axis, with vectors as rows.", Joining::Rows),
        counted("_npi_column_stack", "Joins arrays along the second axis, with vectors as columns.", Joining::Columns),
        like_concat("_npi_hstack", "Joins arrays along the second axis, or vectors end to end.", Joining::Horizontal),
        like_concat("_npi_dstack", "Joins arrays along the third axis.", Joining::Depth),
        OpDef::new("_npi_stack", "Joins arrays of one shape along a new axis.", &["data[]"], |stack: Stack| stack),
        OpDef::new("_npi_hsplit", "Splits the second axis, or a vector's only one.", &["data"], SplitColumns),
        OpDef::new("_npi_dsplit", "Splits an axis, which front ends set to the third.", &["data"], |split: SplitAt| {
            split
        }),
    ]
}
