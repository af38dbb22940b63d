//! Sums of products over labelled axes, as a series of matrix products.

use mxide_graph::prelude::*;
use mxide_kernels::strided::{Axis, Window};

/// Axes with one label run together. Those whose label the output lacks are summed over.
pub struct Contraction {
    pub inputs: Vec<Vec<usize>>,
    pub output: Vec<usize>,
    /// The labels whose axes must be equally long. Along the others, a length of 1 is broadcast.
    pub strict: Vec<usize>,
}

impl Contraction {
    /// The length of each label.
    fn lens(&self, shapes: &[Shape]) -> Result<Vec<usize>> {
        let start = |label| if self.strict.contains(&label) { UNKNOWN } else { 1 };
        let mut lens: Vec<_> = (0..self.inputs.iter().flatten().max().map_or(0, |last| last + 1)).map(start).collect();
        for (labels, shape) in self.inputs.iter().zip(shapes) {
            for (&label, &dim) in labels.iter().zip(shape.iter()) {
                let (known, given) = (Shape::from([lens[label]]), Shape::from([dim]));
                let both =
                    if self.strict.contains(&label) { known.merge(&given) } else { known.broadcast(&given).ok() };
                let all = || shapes.iter().map(Shape::to_string).collect::<Vec<_>>().join(" and ");
                lens[label] = both
                    .ok_or_else(|| error!("shapes {} cannot be multiplied: length {} meets {dim}", all(), known[0]))?
                    [0];
            }
        }
        Ok(lens)
    }

    pub fn shapes(&self, inputs: &[Shape], shapes: &mut Shapes) -> Result<()> {
        let lens = self.lens(inputs)?;
        for (input, labels) in self.inputs.iter().enumerate().filter(|&(input, _)| !inputs[input].is_known()) {
            let dim = |label: &usize| if self.strict.contains(label) { lens[*label] } else { UNKNOWN };
            shapes.set_input(input, labels.iter().map(dim).collect::<Shape>())?;
        }
        shapes.set_output(0, self.output.iter().map(|&label| lens[label]).collect::<Shape>())
    }

    pub fn build(&self, graph: &mut Graph, inputs: &[Value]) -> Result<Value> {
        let shapes: Vec<_> = inputs.iter().map(|&input| graph.shape(input)).collect();
        let lens = self.lens(&shapes)?;
        if lens.contains(&0) {
            let shape: Shape = self.output.iter().map(|&label| lens[label]).collect();
            return Ok(graph.constant(0.0, Spec::new(shape, graph.dtype(inputs[0]))));
        }
        let factors = inputs.iter().zip(&self.inputs).map(|(&input, labels)| Factor::new(graph, input, labels));
        let mut factors: Vec<_> = factors.collect::<Result<_>>()?;
        while let Some((first, second)) = self.cheapest_pair(&factors, &lens) {
            let (b, a) = (factors.remove(second), factors.remove(first));
            let is_needed = |label: &usize| self.output.contains(label) || factors.iter().any(|other| other.has(label));
            let product = Factor::product(graph, a, b, is_needed)?;
            factors.insert(first, product);
        }
        let result = factors.remove(0).summed(graph, |label| self.output.contains(label))?;
        let order: Vec<_> = self.output.iter().copied().filter(|label| result.has(label)).collect();
        result.grouped(graph, &[&order])
    }

    /// The two factors whose product shrinks the data most, among those that share a label if any do.
    fn cheapest_pair(&self, factors: &[Factor], lens: &[usize]) -> Option<(usize, usize)> {
        let size = |labels: &mut dyn Iterator<Item = &usize>| labels.map(|&label| lens[label] as f64).product::<f64>();
        let cost = |(first, second): (usize, usize)| {
            let (a, b) = (&factors[first], &factors[second]);
            let is_needed = |label: &&usize| {
                let mut others = factors.iter().enumerate().filter(|&(at, _)| at != first && at != second);
                self.output.contains(label) || others.any(|(_, other)| other.has(label))
            };
            let product =
                size(&mut a.labels.iter().chain(b.labels.iter().filter(|label| !a.has(label))).filter(is_needed));
            let is_outer = !a.labels.iter().any(|label| b.has(label));
            (is_outer, product - size(&mut a.labels.iter()) - size(&mut b.labels.iter()))
        };
        let pairs = (0..factors.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
        let costs = pairs.map(|pair| (cost(pair), pair));
        costs.min_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map(|(_, pair)| pair)
    }
}

/// A value with a distinct label for each axis, and no axis of length 1.
struct Factor {
    value: Value,
    labels: Vec<usize>,
}

impl Factor {
    /// Takes the diagonal where a label is repeated.
    fn new(graph: &mut Graph, value: Value, given: &[usize]) -> Result<Self> {
        let whole = Window::whole(&graph.shape(value));
        let (mut labels, mut window) = (Vec::new(), Window { offset: 0, axes: Default::default() });
        for (&label, &Axis { len, stride }) in given.iter().zip(&whole.axes).filter(|(_, axis)| axis.len != 1) {
            match labels.iter().position(|&earlier| earlier == label) {
                Some(at) => window.axes[at].stride += stride,
                None => {
                    labels.push(label);
                    window.axes.push(Axis { len, stride });
                }
            }
        }
        let is_whole = window.shape().size() == whole.shape().size();
        let value = if is_whole { graph.reshape(value, window.shape())? } else { graph.gather(value, window) };
        Ok(Self { value, labels })
    }

    fn has(&self, label: &usize) -> bool {
        self.labels.contains(label)
    }

    fn axes(&self, labels: &[usize]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn those(&self, is_chosen: impl Fn(&usize) -> bool) -> Vec<usize> {
        self.labels.iter().copied().filter(is_chosen).collect()
    }

    fn dims(&self, graph: &Graph, labels: &[usize]) -> Shape {
        graph.shape(self.value).permuted(&self.axes(labels))
    }

    /// Sums over the labels that are not needed.
    fn summed(self, graph: &mut Graph, is_needed: impl Fn(&usize) -> bool) -> Result<Self> {
        let (shape, labels) = (graph.shape(self.value), self.those(&is_needed));
        let kept = self.labels.iter().zip(shape.iter()).map(|(label, &dim)| if is_needed(label) { dim } else { 1 });
        let sum = graph.sum_to(self.value, kept.collect::<Shape>())?;
        Ok(Self { value: graph.reshape(sum, self.dims(graph, &labels))?, labels })
    }

    /// The value with one axis for each group of labels.
    fn grouped(&self, graph: &mut Graph, groups: &[&[usize]]) -> Result<Value> {
        let shape: Shape = groups.iter().map(|group| self.dims(graph, group).size()).collect();
        let permuted = graph.permute(self.value, &self.axes(&groups.concat()));
        graph.reshape(permuted, shape)
    }

    /// A batch of matrices, and whether they are transposed, which they are if that saves a copy.
    fn matrices(&self, graph: &mut Graph, [batch, rows, columns]: [&[usize]; 3]) -> Result<(Value, bool)> {
        let (plain, transposed) = ([batch, rows, columns], [batch, columns, rows]);
        let is_transposed = self.labels != plain.concat() && self.labels == transposed.concat();
        Ok((self.grouped(graph, if is_transposed { &transposed } else { &plain })?, is_transposed))
    }

    fn product(graph: &mut Graph, a: Self, b: Self, is_needed: impl Fn(&usize) -> bool) -> Result<Self> {
        let a = a.summed(graph, |label| is_needed(label) || b.has(label))?;
        let b = b.summed(graph, |label| is_needed(label) || a.has(label))?;
        // The GEMM multiplies a vector on the left without packing anything.
        let (a, b) = if b.labels.iter().all(|label| a.has(label)) { (b, a) } else { (a, b) };
        let larger = if graph.shape(a.value).size() >= graph.shape(b.value).size() { &a } else { &b };
        let batch = larger.those(|label| a.has(label) && b.has(label) && is_needed(label));
        let depth = larger.those(|label| !is_needed(label));
        let (rows, columns) = (a.those(|label| !b.has(label)), b.those(|label| !a.has(label)));

        let product = if depth.is_empty() {
            let sides = [a.grouped(graph, &[&batch, &rows, &[]])?, b.grouped(graph, &[&batch, &[], &columns])?];
            graph.expression(sides, |[a, b]| a * b)?
        } else if rows.is_empty() && columns.is_empty() && !batch.is_empty() {
            let sides = [a.grouped(graph, &[&batch, &depth])?, b.grouped(graph, &[&batch, &depth])?];
            let terms = graph.expression(sides, |[a, b]| a * b)?;
            graph.sum_to(terms, graph.shape(terms).with(1, 1))?
        } else {
            let sides = (a.matrices(graph, [&batch, &rows, &depth])?, b.matrices(graph, [&batch, &depth, &columns])?);
            graph.matmul(sides.0, sides.1)?
        };
        let dims = [a.dims(graph, &batch), a.dims(graph, &rows), b.dims(graph, &columns)];
        let value = graph.reshape(product, dims.iter().flat_map(|dims| dims.iter().copied()).collect::<Shape>())?;
        Ok(Self { value, labels: [batch, rows, columns].concat() })
    }
}
