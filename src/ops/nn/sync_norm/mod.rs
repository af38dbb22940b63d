//! Batch normalisation by the statistics of a batch that is split over several devices.

mod averages;
mod meeting;

use averages::Averages;
use meeting::Meeting;
use mxide_graph::Attrs;
use mxide_graph::params::Params;
use mxide_graph::prelude::*;
use mxide_runtime::{Mode, NDArray, Procedural, Procedure, invoke, invoke_by_name};

use crate::batch_norm::{BatchNorm, INPUTS};

const NAME: &str = "_contrib_SyncBatchNorm";

params! {
    struct Settings {
        /// What is added to the variance.
        eps: f32 = 1e-3,
        /// How much of the moving averages each step keeps.
        momentum: f32 = 0.9,
        /// Take gamma to be 1.
        fix_gamma: bool = true,
        /// Use the moving averages in training too.
        use_global_stats: bool = false,
        /// Also output the mean and the variance.
        output_mean_var: bool = false,
        /// The number of devices that each call this layer once in a step.
        ndev: i32 = 1,
        /// The name by which the devices find each other's calls of this layer.
        key: String,
    }
}

/// A shape that lines one value for each channel up with the data.
fn per_channel(data: &Shape) -> Shape {
    (0..data.len()).map(|axis| if axis == 1 { data[1] } else { 1 }).collect()
}

/// From data to three rows of f64: each channel's count, sum and sum of squares.
struct Summarise;

impl Signature for Summarise {
    fn inputs(&self, _: Names) -> Names {
        Names::of(&["data"])
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.input(0).map_or(Ok(()), |data| shapes.set_output(0, [3, data[1]]))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, DType::F64)
    }
}

impl Operator for Summarise {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Summarise {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], outputs: &[Spec]) -> Result<Values> {
        // Data that lies far from 0 needs every digit of its mean.
        let x = graph.cast(inputs[0], DType::F64);
        let shape = graph.shape(x);
        if shape.size() == 0 {
            return Ok(graph.constant(0.0, outputs[0].clone()).alone());
        }
        let (count, row) = ((shape.size() / shape[1]) as f64, Spec::new([1, shape[1]], DType::F64));
        let axes = Dims((0..shape.len() as i64).filter(|&axis| axis != 1).collect());
        let moments = graph.apply(&Op::named("moments", &[("axes", &axes)])?, &[x])?;
        let (mean, variance) = (graph.conform(moments[0], &row)?, graph.conform(moments[1], &row)?);
        let rows = [
            graph.constant(count, row),
            graph.expression([mean], |[mean]| mean * count)?,
            graph.expression([mean, variance], |[mean, variance]| (variance + mean * mean) * count)?,
        ];
        Ok(graph.call("Concat", &[("num_args", &3), ("dim", &0)], &rows)?.alone())
    }
}

/// From data, gamma, beta and the rows of [`Summarise`] for the whole batch, to the output, mean and variance.
struct Normalise(BatchNorm);

impl Signature for Normalise {
    fn inputs(&self, _: Names) -> Names {
        Names::of(&["data", "gamma", "beta", "totals"])
    }

    fn outputs(&self) -> Names {
        self.0.outputs()
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        shapes.same([0], [0]).and(shapes.same([1], 1..3))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.same([0], [0]).and(dtypes.same([1], 1..3))
    }
}

impl Operator for Normalise {
    fn compute(&self) -> Compute<'_> {
        Compute::Composite(self)
    }
}

impl Expand for Normalise {
    fn expand(&self, graph: &mut Graph, inputs: &[Value], _: &[Spec]) -> Result<Values> {
        let [count, sum, squares] = [0, 1, 2].map(|row| graph.slice(inputs[3], 0, row, 1));
        let mean = graph.expression([sum, count], |[sum, count]| sum / count)?;
        let variance = graph
            .expression([squares, count, mean], |[squares, count, mean]| (squares / count - mean * mean).max(0.0))?;
        let scale = graph.expression([variance, inputs[1]], |[variance, gamma]| {
            (if self.0.fix_gamma { 1.0.into() } else { gamma }) / (variance + self.0.eps).sqrt()
        })?;
        let lined_up = Spec::new(per_channel(&graph.shape(inputs[0])), graph.dtype(inputs[1]));
        let [centre, scale, beta] = [mean, scale, inputs[2]].map(|value| graph.conform(value, &lined_up));
        let output = graph
            .expression([inputs[0], centre?, scale?, beta?], |[x, mean, scale, beta]| (x - mean) * scale + beta)?;
        Ok([output, mean, variance].into_iter().collect())
    }
}

struct Shared {
    norm: BatchNorm,
    meeting: Meeting,
    /// The layer as it is when no statistics are taken.
    alone: Op,
    summarise: Op,
    normalise: Op,
    averages: Averages,
}

impl Shared {
    fn new(norm: BatchNorm, meeting: Meeting) -> Self {
        Self {
            alone: Op::internal(NAME, BatchNorm { output_mean_var: false, ..norm.clone() }),
            summarise: Op::internal(NAME, Summarise),
            normalise: Op::internal(NAME, Normalise(norm.clone())),
            averages: Averages::new(norm.momentum),
            norm,
            meeting,
        }
    }
}

impl Signature for Shared {
    fn outputs(&self) -> Names {
        self.norm.outputs().first(3 - self.norm.hidden_outputs())
    }

    fn mutated_inputs(&self) -> Vec<usize> {
        self.norm.mutated_inputs()
    }

    fn initializer(&self, input: usize) -> Option<&'static str> {
        self.norm.initializer(input)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        self.norm.shapes(shapes)
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        self.norm.dtypes(dtypes)
    }
}

/// `BatchNorm` may refuse a sparse array, which this operator takes.
fn dense(array: &NDArray) -> Result<NDArray> {
    if !array.array()?.format().is_sparse() {
        return Ok(array.clone());
    }
    Ok(invoke_by_name("cast_storage", &[("stype", &"default")], &[array], &[])?.remove(0))
}

impl Procedure for Shared {
    fn call(&self, mode: Mode, inputs: &[&NDArray], outputs: &[Option<Spec>]) -> Result<Vec<NDArray>> {
        if !mode.is_training || self.norm.use_global_stats {
            let [data, gamma, beta] = [0, 1, 2].map(|input| dense(inputs[input]));
            let mut results =
                invoke(&self.alone, mode, &[&data?, &gamma?, &beta?, inputs[3], inputs[4]], &[])?.into_vec();
            for moving in &inputs[3..2 + outputs.len()] {
                results.extend(invoke_by_name("_copy", &[], &[moving], &[])?);
            }
            return Ok(results);
        }
        let totals = self.meeting.sum(mode, &invoke(&self.summarise, mode, &inputs[..1], &[])?[0])?;
        let mut results = invoke(&self.normalise, mode, &[&inputs[..3], &[&totals]].concat(), &[])?.into_vec();
        if mode.is_recording {
            results[0] = self.averages.record(&results[0], [&results[1], &results[2]], [inputs[3], inputs[4]])?;
        }
        results.truncate(outputs.len());
        Ok(results)
    }
}

fn build(attrs: &Attrs) -> Result<Box<dyn Operator>> {
    let Settings { eps, momentum, fix_gamma, use_global_stats, output_mean_var, ndev, key } = Settings::parse(attrs)?;
    ensure!(ndev > 0, "ndev must be positive, not {ndev}");
    // MXNet never gives it to cuDNN.
    let usual = BatchNorm { cudnn_off: true, ..BatchNorm::parse(&Attrs::new())? };
    let norm = BatchNorm { eps: eps.into(), momentum, fix_gamma, use_global_stats, output_mean_var, ..usual };
    if (ndev == 1 || use_global_stats) && !output_mean_var {
        return Ok(Box::new(norm));
    }
    let meeting = Meeting { key: key.into(), devices: ndev as usize, is_backward: false };
    Ok(Box::new(Procedural::new(Shared::new(norm, meeting))))
}

pub fn operators() -> Vec<OpDef> {
    let summary = "BatchNorm of the second axis, by the statistics of all the devices that call it with one key.";
    vec![OpDef::from_attrs(NAME, summary, INPUTS, Settings::fields, build)]
}
