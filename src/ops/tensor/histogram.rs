//! Counting values in bins.

use mxide_graph::prelude::*;

operator! {
    /// The number of elements in each bin, and the edges of the bins. Only the last bin includes its upper edge.
    "_histogram" | "_npi_histogram" ("data", "bins") => pub struct Histogram {
        /// The number of equal bins, instead of the edges in bins.
        bin_cnt: Option<i32> = None,
        /// With bin_cnt, the lowest edge and the highest.
        range: Option<Tuple<f64>> = None => ", optional, default=None",
    }
}

impl Histogram {
    fn even_edges(&self, edges: &mut [f64]) {
        let Some(&[low, high]) = self.range.as_deref() else { return };
        let (low, high) = if low == high { (low - 0.5, high + 0.5) } else { (low, high) };
        let count = edges.len() - 1;
        edges.iter_mut().enumerate().for_each(|(at, edge)| *edge = low + (high - low) * at as f64 / count as f64);
        edges[count] = high;
    }
}

fn count<T: Number>(data: &[T], edges: &[T], counts: &mut [i64]) -> Result<()> {
    if let Some(pair) = edges.windows(2).find(|pair| !pair.is_sorted()) {
        bail!("the edges of the bins must rise, but {} is followed by {}", pair[0], pair[1]);
    }
    let (range, inner) = (edges[0]..=edges[counts.len()], &edges[1..counts.len()]);
    counts.fill(0);
    for value in data.iter().filter(|value| range.contains(value)) {
        counts[inner.partition_point(|edge| edge <= value)] += 1;
    }
    Ok(())
}

impl Signature for Histogram {
    fn check(&self) -> Result<()> {
        match (self.bin_cnt, self.range.as_deref()) {
            (Some(count), Some(range)) => {
                ensure!(count > 0, "bin_cnt must be positive, but is {count}");
                let is_valid = range.len() == 2 && range.is_sorted() && range.iter().all(|bound| bound.is_finite());
                ensure!(is_valid, "range must be two finite numbers in order, but is {range:?}");
            }
            (None, None) => {}
            _ => bail!("bin_cnt and range must be given together"),
        }
        Ok(())
    }

    fn inputs(&self, declared: Names) -> Names {
        declared.first(if self.bin_cnt.is_some() { 1 } else { 2 })
    }

    fn outputs(&self) -> Names {
        Names::outputs(2)
    }

    fn shapes(&self, shapes: &mut Shapes) -> Result<()> {
        match self.bin_cnt {
            Some(count) => shapes.set_output(1, [count as usize + 1])?,
            None => shapes.same([1], [1])?,
        }
        let Some(edges) = shapes.partial_output(1) else { return Ok(()) };
        ensure!(edges.len() == 1 && edges[0] >= 2, "bins must be a vector of at least 2 edges, but has shape {edges}");
        shapes.set_output(0, [if edges.is_known() { edges[0] - 1 } else { UNKNOWN }])
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.set_output(0, DType::I64)?;
        dtypes.same(0..dtypes.input_count(), [1])
    }
}

impl Operator for Histogram {
    fn compute(&self) -> Compute<'_> {
        Compute::Kernel(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Kernel for Histogram {
    fn operands(&self) -> Operands {
        Operands::Numbers
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let (data, [counts, edges]) = (inputs[0], outputs) else { bail!("it has two outputs") };
        if let Some(bins) = inputs.get(1) {
            edges.bytes.copy_from_slice(bins.bytes);
        } else {
            let mut even = Scratch::new(edges.shape.size())?;
            self.even_edges(&mut even);
            edges.store(&even);
            // The edges that are returned have the data's type, but truncating them would make the bins unequal.
            if !data.dtype.is_float() {
                return count(&data.cast()?, &even, counts.data());
            }
        }
        with_number!(data.dtype, T => count::<T>(data.data(), edges.data(), counts.data()))
    }
}
