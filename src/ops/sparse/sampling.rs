//! Random neighbourhoods of a graph's vertices, for the Deep Graph Library.

use std::collections::BTreeMap;

use mxide_graph::prelude::*;
use mxide_graph::sparse::checked_indices;
use mxide_graph::{Outcome, SparseCall};
use mxide_tensor::Format::{Csr, Dense};
use mxide_tensor::SparseTensor;

use crate::graphs::Edges;
use crate::inspect::{expect_matrices, matrix_shape};

params! {
    struct Reach {
        /// The number of inputs.
        num_args: i32,
        /// The most edges between a seed and a sampled vertex.
        num_hops: i64 = 1,
        /// The most edges to follow from each vertex.
        num_neighbor: i64 = 2,
        /// The most vertices in a sample.
        max_num_vertices: i64 = 100,
    }
}

/// Its outputs come in groups, each with one for every list of seeds: vertices, edges, weights if any, and hops.
#[derive(Clone)]
struct Sampler {
    reach: Reach,
    is_weighted: bool,
}

/// How many hops a vertex is from the seeds, and the edges that were followed from it.
type Sample = BTreeMap<i64, (i64, Vec<usize>)>;

fn add_vertex(sample: &mut Sample, vertex: i64, hops: i64) -> Result<()> {
    // The tree grows by small nodes, which cannot fail by themselves.
    fallible::ensure_room(0)?;
    sample.insert(vertex, (hops, Vec::new()));
    Ok(())
}

impl Sampler {
    fn first_seeds(&self) -> usize {
        1 + usize::from(self.is_weighted)
    }

    fn sample_count(&self) -> usize {
        self.reach.num_args as usize - self.first_seeds()
    }

    /// `uniform` draws from (0, 1).
    fn sample(
        &self,
        graph: &SparseTensor,
        weights: Option<&[f32]>,
        seeds: &[i64],
        mut uniform: impl FnMut() -> f64,
    ) -> Result<Sample> {
        let Reach { num_hops, num_neighbor, max_num_vertices, .. } = self.reach;
        let mut sample = Sample::new();
        seeds.iter().try_for_each(|&seed| add_vertex(&mut sample, seed, 0))?;
        let mut frontier = sample.keys().copied().try_vec()?;
        let targets = graph.indices();
        for hops in 1..=num_hops {
            if frontier.is_empty() {
                break;
            }
            for vertex in std::mem::take(&mut frontier) {
                // Each edge waits for an exponential time at its target's rate, and the earliest win.
                let rate = |edge: usize| weights.map_or(1.0, |weights| f64::from(weights[targets[edge] as usize]));
                let mut race = graph.row(vertex as usize).map(|edge| (-uniform().ln() / rate(edge), edge)).try_vec()?;
                if race.len() > num_neighbor as usize {
                    race.select_nth_unstable_by(num_neighbor as usize, |a, b| a.0.total_cmp(&b.0));
                    race.truncate(num_neighbor as usize);
                }
                let mut edges = race.into_iter().map(|(_, edge)| edge).try_vec()?;
                edges.sort_unstable_by_key(|&edge| targets[edge]);
                for target in edges.iter().map(|&edge| targets[edge]) {
                    if !sample.contains_key(&target) && sample.len() < max_num_vertices as usize {
                        add_vertex(&mut sample, target, hops)?;
                        frontier.try_push(target)?;
                    }
                }
                edges.retain(|&edge| sample.contains_key(&targets[edge]));
                sample.entry(vertex).or_default().1 = edges;
            }
        }
        Ok(sample)
    }

    fn run(&self, call: &SparseCall) -> Result<Vec<Outcome>> {
        let graph = call.inputs[0].sparse()?;
        let weights =
            self.is_weighted.then(|| call.inputs[1].dense()).transpose()?.map(|weights| weights.data::<f32>());
        let invalid = weights.into_iter().flatten().find(|weight| !(0.0..f32::INFINITY).contains(*weight));
        ensure!(invalid.is_none(), "{} is no probability", invalid.unwrap_or(&0.0));
        let mut samples = Vec::new();
        for seeds in &call.inputs[self.first_seeds()..] {
            let (seeds, most) = (checked_indices(seeds.dense()?, graph.spec().shape[0])?, self.reach.max_num_vertices);
            ensure!(seeds.len() as i64 <= most, "{} seeds exceed max_num_vertices, {most}", seeds.len());
            samples.push(call.context.with_random(|generator| {
                let stream = &mut generator.streams(1)[0];
                self.sample(graph, weights, &seeds, || (f64::from(stream.next_u32()) + 0.5) / 2f64.powi(32))
            })?);
        }
        let output = |(index, spec): (usize, &Spec)| {
            let (group, sample) = (index / samples.len(), &samples[index % samples.len()]);
            if group == 1 {
                let (ids, mut edges) = (graph.values().data::<i64>(), Edges::default());
                for (_, followed) in sample.values() {
                    edges.add_vertex(followed.iter().map(|&edge| (graph.indices()[edge], ids[edge])))?;
                }
                return edges.matrix(spec).map(Outcome::Sparse);
            }
            let mut result = OwnedTensor::zeroed(spec.clone())?;
            match (group, weights, result.view_mut()) {
                (0, _, mut vertices) => {
                    fill(vertices.data(), sample.keys().copied());
                    vertices.data()[spec.shape[0] - 1] = sample.len() as i64;
                }
                (2, Some(weights), mut kept) => {
                    fill(kept.data(), sample.keys().map(|&vertex| weights[vertex as usize]))
                }
                (_, _, mut hops) => fill(hops.data(), sample.values().map(|vertex| vertex.0)),
            }
            Ok(Outcome::Dense(result))
        };
        call.outputs.iter().enumerate().map(output).collect()
    }
}

fn fill<T>(target: &mut [T], values: impl Iterator<Item = T>) {
    target.iter_mut().zip(values).for_each(|(target, value)| *target = value);
}

impl Signature for Sampler {
    fn check(&self) -> Result<()> {
        let Reach { num_args, num_hops, num_neighbor, max_num_vertices } = self.reach;
        ensure!(num_args > self.first_seeds() as i32, "num_args is {num_args}, which leaves no list of seeds");
        ensure!(
            num_hops >= 0 && num_neighbor >= 0 && (1..i64::MAX).contains(&max_num_vertices),
            "num_hops {num_hops}, num_neighbor {num_neighbor} or max_num_vertices {max_num_vertices} is out of range"
        );
        Ok(())
    }

    fn inputs(&self, _: Names) -> Names {
        Names::numbered("arg", self.reach.num_args as usize)
    }

    fn outputs(&self) -> Names {
        Names::outputs(self.sample_count() * (2 + self.first_seeds()))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let Some(graph) = matrix_shape(shapes, 0)? else { return Ok(()) };
        ensure!(graph[0] == graph[1], "a graph must be square, but has shape {graph}");
        if self.is_weighted {
            shapes.set_input(1, [graph[0]])?;
        }
        let most = self.reach.max_num_vertices as usize;
        (0..shapes.output_count()).try_for_each(|output| match output / self.sample_count() {
            0 => shapes.set_output(output, [most + 1]),
            1 => shapes.set_output(output, [most, graph[1]]),
            _ => shapes.set_output(output, [most]),
        })
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        let dtype = |is_weight: bool| if is_weight && self.is_weighted { DType::F32 } else { DType::I64 };
        (0..dtypes.input_count()).try_for_each(|input| dtypes.set_input(input, dtype(input == 1)))?;
        (0..dtypes.output_count())
            .try_for_each(|output| dtypes.set_output(output, dtype(output / self.sample_count() == 2)))
    }
}

impl Operator for Sampler {
    fn compute(&self) -> Compute<'_> {
        Compute::Sparse
    }

    fn traits(&self) -> Traits {
        Traits::RANDOM
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        expect_matrices(inputs, 1)?;
        let (sampler, formats) = (self.clone(), [Dense, Csr].map(|format| vec![format; self.sample_count()]).concat());
        Ok(Some(SparseKernel::with_many(formats, move |call| sampler.run(call))))
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![
        OpDef::new(
            "_contrib_dgl_csr_neighbor_uniform_sample",
            "Samples a neighbourhood of each list of seeds: its vertices and their number, its edges, and their hops.",
            &["csr_matrix", "seed_arrays[]"],
            |reach| Sampler { reach, is_weighted: false },
        ),
        OpDef::new(
            "_contrib_dgl_csr_neighbor_non_uniform_sample",
            "Samples neighbourhoods with a weight on each vertex. Those weights are the third group of outputs.",
            &["csr_matrix", "probability", "seed_arrays[]"],
            |reach| Sampler { reach, is_weighted: true },
        ),
    ]
}
