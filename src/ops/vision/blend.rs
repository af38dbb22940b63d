//! Weighted sums along one axis, which resizing, adaptive pooling and sliding sums are made of.

use mxide_graph::prelude::*;

/// Which positions of the source each position of the result takes, and how much of each.
#[derive(Clone, Copy)]
pub enum Rule {
    Nearest,
    /// The mean of the positions that its share of the axis touches.
    Average,
    /// Interpolation. The ends of the axes meet at their outer positions' centres if aligned, and else at their edges.
    Linear {
        align_corners: bool,
    },
    /// The sum of the positions within a distance.
    Neighbours(usize),
}

impl Rule {
    fn taps(self, at: usize, from: usize, to: usize, mut take: impl FnMut(usize, f64)) {
        match self {
            Self::Nearest => take(at * from / to, 1.0),
            Self::Average => {
                let share = at * from / to..((at + 1) * from).div_ceil(to);
                share.clone().for_each(|source| take(source, 1.0 / share.len() as f64));
            }
            Self::Linear { align_corners } => {
                let place = match (to, align_corners) {
                    (1, _) => 0.0,
                    (_, true) => (at * (from - 1)) as f64 / (to - 1) as f64,
                    (_, false) => (at as f64 + 0.5) * from as f64 / to as f64 - 0.5,
                };
                interpolate(place, from, take);
            }
            Self::Neighbours(reach) => {
                (at.saturating_sub(reach)..from.min(at + reach + 1)).for_each(|at| take(at, 1.0))
            }
        }
    }
}

/// Gives the one or two positions around a place and their weights. A place beyond an end counts as that end.
pub fn interpolate(place: f64, len: usize, mut take: impl FnMut(usize, f64)) {
    let place = place.clamp(0.0, (len - 1) as f64);
    take(place as usize, 1.0 - place.fract());
    if place.fract() > 0.0 {
        take(place as usize + 1, place.fract());
    }
}

#[derive(Clone, Copy)]
pub struct Blend {
    rule: Rule,
    axis: usize,
    /// Whether it hands each value back to the positions that the rule takes it from.
    is_transposed: bool,
}

pub fn along(graph: &mut Graph, value: Value, axis: usize, len: usize, rule: Rule) -> Result<Value> {
    let shape = graph.shape(value);
    let output = Spec::new(shape.with(axis, len), graph.dtype(value));
    output.check()?;
    ensure!(shape[axis] > 0 || output.shape.size() == 0, "shape {shape} is empty and cannot become {}", output.shape);
    Ok(graph.add_one("_blend", Blend::new(rule, axis), &[value], output))
}

/// Gives images another height and width.
pub fn resize(graph: &mut Graph, images: Value, to: &Shape, rule: Rule) -> Result<Value> {
    let from = graph.shape(images);
    // Only the pass along the height is vectorised, so the other gets the fewer rows.
    let axes = if to[2] < from[2] { [2, 3] } else { [3, 2] };
    let mut changed = axes.into_iter().filter(|&axis| from[axis] != to[axis]);
    changed.try_fold(images, |images, axis| along(graph, images, axis, to[axis], rule))
}

impl Blend {
    pub fn new(rule: Rule, axis: usize) -> Self {
        Self { rule, axis, is_transposed: false }
    }

    /// For each target, its sources' offsets, which are `run` apart, and their weights.
    fn taps<T: Float>(&self, sources: usize, targets: usize, run: usize) -> Result<Vec<Vec<(usize, T)>>> {
        let mut taps = fallible::filled(Vec::new(), targets)?;
        let (from, to) = if self.is_transposed { (targets, sources) } else { (sources, targets) };
        for at in 0..to {
            let mut outcome = Ok(());
            self.rule.taps(at, from, to, |other, weight| {
                let (target, source) = if self.is_transposed { (other, at) } else { (at, other) };
                if outcome.is_ok() {
                    outcome = taps[target].try_push((source * run, T::of_f64(weight)));
                }
            });
            outcome?;
        }
        Ok(taps)
    }

    fn compute<T: Float>(&self, input: Tensor, output: &mut TensorMut) -> Result<()> {
        let ((_, sources, run), targets) = (input.shape.around(self.axis), output.shape[self.axis]);
        let (input, output) = (input.data::<T>(), output.data::<T>());
        if input.is_empty() {
            output.fill(T::ZERO);
            return Ok(());
        }
        let taps = self.taps::<T>(sources, targets, run)?;
        if run == 1 {
            let lone: Vec<_> =
                taps.iter().map_while(|taps| if let [tap] = taps[..] { Some(tap) } else { None }).try_vec()?;
            parallel::for_each_row(output, targets, 2 * sources.max(targets), |index, output| {
                let input = &input[index * sources..][..sources];
                if lone.len() == targets {
                    return output
                        .iter_mut()
                        .zip(&lone)
                        .for_each(|(sum, &(source, weight))| *sum = weight * input[source]);
                }
                for (sum, taps) in output.iter_mut().zip(&taps) {
                    *sum = taps.iter().map(|&(source, weight)| weight * input[source]).sum();
                }
            });
            return Ok(());
        }
        parallel::for_rows(output, run, 2 * sources.div_ceil(targets) * run, |first, output| {
            let (mut block, mut target) = (first / targets, first % targets);
            vectorized!(T, |_| for sums in output.chunks_mut(run) {
                let terms = |source: usize| &input[block * sources * run + source..][..run];
                match taps[target].first() {
                    Some(&(source, weight)) => {
                        sums.iter_mut().zip(terms(source)).for_each(|(sum, &x)| *sum = weight * x)
                    }
                    None => sums.fill(T::ZERO),
                }
                for &(source, weight) in taps[target].iter().skip(1) {
                    sums.iter_mut().zip(terms(source)).for_each(|(sum, &x)| *sum += weight * x);
                }
                (block, target) = if target + 1 == targets { (block + 1, 0) } else { (block, target + 1) };
            });
        });
        Ok(())
    }
}

impl GivenOutputs for Blend {}

impl Operator for Blend {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn batch_twin(&self, _: &[Spec], _: &[Spec], _: usize) -> Option<BatchTwin> {
        BatchTwin::unless_along(self.axis, 1)
    }

    fn gradient(&self, g: &mut Backward) -> Result<()> {
        let (dy, spec) = (g.grad(0), g.input_spec(0));
        g.set(0, |g| Ok(g.add_one("_blend", Self { is_transposed: !self.is_transposed, ..*self }, &[dy], spec)))
    }

    fn nhwc_twin(&self, _: &[Spec]) -> Option<NhwcTwin> {
        // Sums across the channels would no longer be vectorised.
        (self.axis > 1)
            .then(|| NhwcTwin { op: Op::internal("_blend", Self { axis: self.axis - 1, ..*self }), images: 1 })
    }
}

impl Kernel for Blend {
    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        with_float!(inputs[0].dtype, T => self.compute::<T>(inputs[0], &mut outputs[0]))
    }

    fn gpu(&self, gpu: &Session, _: &Context, inputs: &[View], outputs: &[View]) -> Result<()> {
        let ((outer, sources, run), targets) = (inputs[0].shape.around(self.axis), outputs[0].shape[self.axis]);
        if sources == 0 {
            return gpu.clear(&outputs[0]);
        }
        gpu.blend(&inputs[0].reshaped([outer, sources, run]), &self.taps(sources, targets, 1)?, &outputs[0])
    }
}
