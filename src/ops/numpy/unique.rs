//! The distinct elements or slices of an array. All NaNs count as one value, which sorts last.

use mxide_graph::prelude::*;
use mxide_kernels::strided::{Window, gather};
use mxide_ops_tensor::{Ranked, Rows};

use crate::count::{check_found, dynamic};

operator! {
    /// The distinct elements, or the distinct slices across an axis, in order.
    "_npi_unique" ("data") => pub struct Unique {
        /// Also give where each first occurs.
        return_index: bool = false,
        /// Also give the place in the result of each of the input's.
        return_inverse: bool = false,
        /// Also give how often each occurs.
        return_counts: bool = false,
        /// The axis whose slices are compared. By default the input is flattened.
        axis: Option<i32> = None,
    }
}

/// The positions along an axis, in order of their slices, and where in that order each distinct slice starts.
struct Groups {
    order: Vec<usize>,
    starts: Vec<usize>,
}

impl Groups {
    fn of<T: Ranked>(data: &[T], [outer, len, inner]: [usize; 3]) -> Result<Self> {
        let width = outer * inner;
        if width == 1 {
            let mut entries: Vec<_> = data.iter().enumerate().map(|(at, value)| value.entry(at, true)).collect();
            entries.sort_unstable();
            return Ok(Self::from_order(entries.into_iter().map(T::position).collect(), |at| data[at].key()));
        }
        let mut slices = Scratch::<T>::new(data.len())?;
        gather(data, &Window::whole(&[outer, len, inner].into()).permute(&[1, 0, 2]), &mut slices);
        let keys: Vec<_> = slices.iter().map(|value| value.key()).collect();
        let (key, mut order) = (|at: usize| &keys[at * width..][..width], Vec::from_iter(0..len));
        order.sort_by_key(|&at| key(at));
        Ok(Self::from_order(order, key))
    }

    fn from_order<K: PartialEq>(order: Vec<usize>, key: impl Fn(usize) -> K) -> Self {
        let starts = (0..order.len()).filter(|&at| at == 0 || key(order[at]) != key(order[at - 1])).collect();
        Self { order, starts }
    }

    fn members(&self) -> impl Iterator<Item = &[usize]> {
        let ends = self.starts.iter().copied().skip(1).chain([self.order.len()]);
        self.starts.iter().zip(ends).map(|(&start, end)| &self.order[start..end])
    }
}

impl Unique {
    /// The shape that is searched, and its axis.
    fn layout(&self, input: &Shape) -> Result<(Shape, usize)> {
        let shape = if self.axis.is_none() || input.is_empty() { [input.size()].into() } else { input.clone() };
        let axis = shape.axis(self.axis.unwrap_or(0))?;
        ensure!(shape.size() > 0 || shape[axis] == 0, "the slices across axis {axis} of shape {shape} are empty");
        Ok((shape, axis))
    }

    /// The groups, and the outputs' shapes.
    fn search(&self, input: Tensor) -> Result<(Groups, Vec<Shape>)> {
        let (shape, axis) = self.layout(input.shape)?;
        let (outer, len, inner) = shape.around(axis);
        // An f32 is sorted together with a position of 32 bits.
        let working = if len > f32::MOST_POSITIONS && input.dtype.is_float() { DType::F64 } else { input.dtype };
        let groups = with_number!(working, T => Groups::of::<T>(&input.cast()?, [outer, len, inner]))?;
        let count = groups.starts.len();
        let extras = [(self.return_index, count), (self.return_inverse, len), (self.return_counts, count)];
        let extras = extras.into_iter().filter(|extra| extra.0).map(|(_, len)| [len].into());
        Ok((groups, std::iter::once(shape.with(axis, count)).chain(extras).collect()))
    }
}

impl Operator for Unique {
    fn traits(&self) -> Traits {
        dynamic()
    }

    fn outputs(&self) -> Names {
        Names::outputs(
            1 + [self.return_index, self.return_inverse, self.return_counts].map(usize::from).iter().sum::<usize>(),
        )
    }

    fn shapes(&self, _: &mut Shapes) -> Result<()> {
        Ok(())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.same([0], [0])?;
        (1..dtypes.output_count()).try_for_each(|output| dtypes.set_output(output, DType::I64))
    }

    fn dynamic_shapes(&self, _: &Context, inputs: &[Tensor]) -> Result<Vec<Shape>> {
        Ok(self.search(inputs[0])?.1)
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let ((groups, shapes), (shape, axis)) = (self.search(inputs[0])?, self.layout(inputs[0].shape)?);
        shapes.iter().zip(&*outputs).try_for_each(|(shape, output)| check_found(shape, output))?;
        let (_, len, width) = shape.around(axis);
        let firsts = Rows { len, width, positions: groups.members().map(|members| members[0]).collect() };
        with_bits!(inputs[0].dtype, T => firsts.read::<T>(inputs[0].bits(), outputs[0].bits()));

        let mut extras = outputs[1..].iter_mut().map(TensorMut::data::<i64>);
        let [mut index, mut inverse, mut counts] = [self.return_index, self.return_inverse, self.return_counts]
            .map(|is_asked| is_asked.then(|| extras.next()).flatten());
        for (group, members) in groups.members().enumerate() {
            index.iter_mut().for_each(|index| index[group] = members[0] as i64);
            inverse.iter_mut().for_each(|inverse| members.iter().for_each(|&at| inverse[at] = group as i64));
            counts.iter_mut().for_each(|counts| counts[group] = members.len() as i64);
        }
        Ok(())
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}
