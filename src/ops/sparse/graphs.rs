//! Subgraphs of a graph that is a csr matrix of edge ids, for the Deep Graph Library.

use mxide_graph::prelude::*;
use mxide_graph::sparse::checked_indices;
use mxide_graph::{Outcome, SparseCall};
use mxide_tensor::Format::Csr;
use mxide_tensor::SparseTensor;
use mxide_tensor::sparse::index_tensor;
use rustc_hash::FxHashMap;

use crate::inspect::expect_matrices;

/// A graph that is being built, vertex by vertex.
#[derive(Default)]
pub struct Edges {
    ends: Vec<i64>,
    targets: Vec<i64>,
    ids: Vec<i64>,
}

impl Edges {
    /// Adds a vertex, with the target and the id of each edge that leaves it.
    pub fn add_vertex(&mut self, edges: impl IntoIterator<Item = (i64, i64)>) -> Result<()> {
        for (target, id) in edges {
            self.targets.try_push(target)?;
            self.ids.try_push(id)?;
        }
        self.ends.try_push(self.ids.len() as i64)
    }

    /// Vertices that were not added have no edges.
    pub fn matrix(&self, spec: &Spec) -> Result<SparseTensor> {
        let mut starts = OwnedTensor::zeroed(Spec::new([spec.shape[0] + 1], DType::I64))?;
        let ends = self.ends.iter().copied().chain(std::iter::repeat(self.ids.len() as i64));
        starts.view_mut().data::<i64>()[1..].iter_mut().zip(ends).for_each(|(start, end)| *start = end);
        SparseTensor::new(Csr, spec.clone(), index_tensor(&self.ids)?, vec![starts, index_tensor(&self.targets)?])
    }
}

pub fn all_int64(dtypes: &mut DTypes) -> Result<()> {
    (0..dtypes.input_count()).try_for_each(|input| dtypes.set_input(input, DType::I64))?;
    dtypes.all_same()
}

/// Each graph with its edges numbered anew, and then, if the call has outputs for that, each with its old ids.
fn renumbered(graphs: &[Edges], call: &SparseCall) -> Result<Vec<Outcome>> {
    let output = |(index, spec): (usize, &Spec)| {
        let matrix = graphs[index % graphs.len()].matrix(spec)?;
        if index >= graphs.len() {
            return Ok(Outcome::Sparse(matrix));
        }
        matrix.with_values(index_tensor(&(0..matrix.indices().len() as i64).try_vec()?)?).map(Outcome::Sparse)
    };
    call.outputs.iter().enumerate().map(output).collect()
}

/// The edges of some rows of a graph that end at one of `vertices`, which are numbered by their place there.
fn induced(graph: &SparseTensor, rows: impl Iterator<Item = usize>, vertices: &[i64]) -> Result<Edges> {
    let mut places = FxHashMap::<i64, i64>::default();
    places.try_reserve(vertices.len())?;
    places.extend(vertices.iter().copied().zip(0..));
    let (targets, ids, mut edges) = (graph.indices(), graph.values().data::<i64>(), Edges::default());
    for row in rows {
        edges.add_vertex(graph.row(row).filter_map(|edge| Some((*places.get(&targets[edge])?, ids[edge]))))?;
    }
    Ok(edges)
}

operator! {
    /// The subgraph that each ascending list of vertices induces.
    "_contrib_dgl_subgraph" ("graph", "data[]") => struct Subgraph {
        /// The number of inputs, with the graph.
        num_args: i32,
        /// Give each subgraph a second time, with the edge ids of the whole graph.
        return_mapping: bool,
    }
}

impl Signature for Subgraph {
    fn check(&self) -> Result<()> {
        ensure!(self.num_args > 1, "it needs a graph and a list of vertices, but num_args is {}", self.num_args);
        Ok(())
    }

    fn inputs(&self, _: Names) -> Names {
        Names::numbered("arg", self.num_args as usize)
    }

    fn outputs(&self) -> Names {
        Names::outputs((self.num_args as usize - 1) << u8::from(self.return_mapping))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        (0..shapes.output_count()).try_for_each(|output| {
            let input = 1 + output % (shapes.input_count() - 1);
            shapes.set_input(input, Shape::unknown(1))?;
            shapes.input(input).map_or(Ok(()), |vertices| shapes.set_output(output, [vertices[0]; 2]))
        })
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        all_int64(dtypes)
    }
}

impl Operator for Subgraph {
    fn compute(&self) -> Compute<'_> {
        Compute::Sparse
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        expect_matrices(inputs, 1)?;
        Ok(Some(SparseKernel::with_many(vec![Csr; self.outputs().len()], |call| {
            let (graph, mut subgraphs) = (call.inputs[0].sparse()?, Vec::new());
            for vertices in &call.inputs[1..] {
                let vertices = checked_indices(vertices.dense()?, graph.spec().shape[0])?;
                ensure!(vertices.is_sorted(), "a list of vertices does not ascend");
                subgraphs.push(induced(graph, vertices.iter().map(|&vertex| vertex as usize), &vertices)?);
            }
            renumbered(&subgraphs, call)
        })))
    }
}

operator! {
    /// Removes the empty rows and columns of sampled graphs. The graphs come first, and then their lists of vertices.
    "_contrib_dgl_graph_compact" ("graph_data[]") => struct Compact {
        /// The number of inputs.
        num_args: i32,
        /// Give each graph a second time, with the edge ids that it had.
        return_mapping: bool,
        /// The number of vertices in each graph.
        graph_sizes: Tuple<i64>,
    }
}

impl Signature for Compact {
    fn check(&self) -> Result<()> {
        let (Self { num_args, .. }, sizes) = (self, &self.graph_sizes.0);
        let fits = !sizes.is_empty() && *num_args as usize == 2 * sizes.len() && sizes.iter().all(|&size| size >= 0);
        ensure!(fits, "graph_sizes {sizes:?} must hold a size for every two of the {num_args} inputs");
        Ok(())
    }

    fn inputs(&self, _: Names) -> Names {
        Names::numbered("arg", self.num_args as usize)
    }

    fn outputs(&self) -> Names {
        Names::outputs(self.graph_sizes.0.len() << u8::from(self.return_mapping))
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        let mut sizes = self.graph_sizes.0.iter().cycle().take(shapes.output_count()).enumerate();
        sizes.try_for_each(|(output, &size)| shapes.set_output(output, [size as usize; 2]))
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        all_int64(dtypes)
    }
}

impl Operator for Compact {
    fn compute(&self) -> Compute<'_> {
        Compute::Sparse
    }

    fn sparse(&self, inputs: &[Stored]) -> Result<Option<SparseKernel>> {
        expect_matrices(inputs, inputs.len() / 2)?;
        Ok(Some(SparseKernel::with_many(vec![Csr; self.outputs().len()], |call| {
            let ((graphs, lists), mut compact) = (call.inputs.split_at(call.inputs.len() / 2), Vec::new());
            for ((graph, list), output) in graphs.iter().zip(lists).zip(call.outputs) {
                let (graph, list, size) = (graph.sparse()?, list.dense()?.data::<i64>(), output.shape[0]);
                let fits = size < list.len() && size <= graph.spec().shape[0] && list.last() == Some(&(size as i64));
                ensure!(fits, "a list of vertices must end with their number, which graph_sizes says is {size}");
                let edges = induced(graph, 0..size, &list[..size])?;
                ensure!(edges.ids.len() == graph.indices().len(), "an edge has an end that is not in its graph's list");
                compact.push(edges);
            }
            renumbered(&compact, call)
        })))
    }
}

pub fn operators() -> Vec<OpDef> {
    vec![Subgraph::def(), Compact::def()]
}
