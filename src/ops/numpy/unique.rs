//! The distinct elements or slices of an array. All NaNs count as one value, which sorts last.

use std::hash::Hash;

use mxide_graph::prelude::*;
use mxide_kernels::strided::{Window, gather};
use mxide_ops_tensor::{Ranked, Rows};
use rustc_hash::FxHashMap;

use crate::count::check_found;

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

/// The positions along an axis that hold one value.
struct Group {
    /// Groups are numbered as they first occur.
    number: usize,
    first: usize,
    count: usize,
}

/// How much a search finds out. Sizing the outputs takes only the count.
#[derive(Clone, Copy, PartialEq)]
enum Detail {
    Count,
    Order,
    Membership,
}

/// The groups, and if asked for, the number of the group of each position.
struct Groups(Vec<Group>, Vec<usize>);

impl Groups {
    fn of<T: Ranked>(data: &[T], [outer, len, inner]: [usize; 3], detail: Detail) -> Result<Self> {
        let width = outer * inner;
        if width == 0 {
            // Empty slices are all alike.
            return Self::by_key(std::iter::repeat_n((), len), detail);
        }
        if width == 1 || data.is_empty() {
            return Self::by_key(data.iter().map(|value| value.key()), detail);
        }
        let mut slices = Scratch::<T>::new(data.len())?;
        gather(data, &Window::whole(&[outer, len, inner].into()).permute(&[1, 0, 2]), &mut slices);
        let keys = slices.iter().map(|value| value.key()).try_vec()?;
        Self::by_key(keys.chunks(width), detail)
    }

    /// Hashing first leaves only the distinct keys to be sorted, which are often few.
    fn by_key<K: Hash + Ord + Copy>(keys: impl Iterator<Item = K>, detail: Detail) -> Result<Self> {
        let mut numbers = FxHashMap::default();
        let mut groups = Vec::new();
        let mut membership = Vec::new();
        for (first, key) in keys.enumerate() {
            numbers.try_reserve(1)?;
            let number = *numbers.entry(key).or_insert(groups.len());
            if number == groups.len() {
                groups.try_push((key, Group { number, first, count: 0 }))?;
            }
            groups[number].1.count += 1;
            if detail == Detail::Membership {
                membership.try_push(number)?;
            }
        }
        if detail != Detail::Count {
            groups.sort_unstable_by_key(|group| group.0);
        }
        drop(numbers);
        Ok(Self(groups.into_iter().map(|group| group.1).try_vec()?, membership))
    }
}

impl Unique {
    /// The shape that is searched, and its axis.
    fn layout(&self, input: &Shape) -> Result<(Shape, usize)> {
        let shape = if self.axis.is_none() || input.is_empty() { [input.size()].into() } else { input.clone() };
        let axis = shape.axis(self.axis.unwrap_or(0))?;

        Ok((shape, axis))
    }

    /// The groups, and the outputs' shapes.
    fn search(&self, input: Tensor, detail: Detail) -> Result<(Groups, Vec<Shape>)> {
        let (shape, axis) = self.layout(input.shape)?;
        let (outer, len, inner) = shape.around(axis);
        let groups = with_number!(input.dtype, T => Groups::of::<T>(&input.cast()?, [outer, len, inner], detail))?;
        let count = groups.0.len();
        let extras = [(self.return_index, count), (self.return_inverse, len), (self.return_counts, count)];
        let extras = extras.into_iter().filter(|extra| extra.0).map(|(_, len)| [len].into());
        Ok((groups, std::iter::once(shape.with(axis, count)).chain(extras).collect()))
    }
}

impl Signature for Unique {
    fn outputs(&self) -> Names {
        let extras = [self.return_index, self.return_inverse, self.return_counts];
        Names::outputs(1 + extras.into_iter().filter(|&is_asked| is_asked).count())
    }

    fn shapes(&self, _: &mut Shapes) -> Result<()> {
        Ok(())
    }

    fn dtypes(&self, dtypes: &mut DTypes) -> Result<()> {
        dtypes.same([0], [0])?;
        (1..dtypes.output_count()).try_for_each(|output| dtypes.set_output(output, DType::I64))
    }
}

impl Operator for Unique {
    fn compute(&self) -> Compute<'_> {
        Compute::Dynamic(self)
    }

    fn gradient(&self, _: &mut Backward) -> Result<()> {
        Ok(())
    }
}

impl Dynamic for Unique {
    fn dynamic_shapes(&self, _: &Context, inputs: &[Tensor]) -> Result<Vec<Shape>> {
        Ok(self.search(inputs[0], Detail::Count)?.1)
    }
}

impl Kernel for Unique {
    fn operands(&self) -> Operands {
        Operands::Any
    }

    fn cpu(&self, _: &Context, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let detail = if self.return_inverse { Detail::Membership } else { Detail::Order };
        let (Groups(groups, membership), shapes) = self.search(inputs[0], detail)?;
        let (shape, axis) = self.layout(inputs[0].shape)?;
        shapes.iter().zip(&*outputs).try_for_each(|(shape, output)| check_found(shape, output))?;
        let (_, len, width) = shape.around(axis);
        let firsts = Rows { len, width, positions: groups.iter().map(|group| group.first).try_vec()? };
        with_bits!(inputs[0].dtype, T => firsts.read::<T>(inputs[0].bits(), outputs[0].bits()));

        let mut extras = outputs[1..].iter_mut().map(TensorMut::data::<i64>);
        let mut next_if = |is_asked: bool| is_asked.then(|| extras.next()).flatten().unwrap_or_default();
        next_if(self.return_index).iter_mut().zip(&groups).for_each(|(index, group)| *index = group.first as i64);
        if self.return_inverse {
            let mut places = fallible::filled(0, groups.len())?;
            (0..).zip(&groups).for_each(|(place, group)| places[group.number] = place);
            next_if(true).iter_mut().zip(membership).for_each(|(place, number)| *place = places[number]);
        }
        next_if(self.return_counts).iter_mut().zip(&groups).for_each(|(count, group)| *count = group.count as i64);
        Ok(())
    }
}
