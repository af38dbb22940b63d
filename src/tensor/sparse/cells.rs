//! Both formats as numbered cells: a row-sparse tensor's cells are its rows, and a csr's are its elements.

use std::borrow::Cow;
use std::collections::HashMap;

use super::{Format, SparseTensor, index_tensor};
use crate::prefetch::{ROWS_AHEAD, prefetch_row};
use crate::{
    DType, Element, OwnedTensor, Result, Shape, Spec, Tensor, TryCollect, bits_of, fallible, with_bits, with_element,
};

/// The shape of the values of `count` cells.
pub fn cell_shape(format: Format, whole: &Shape, count: usize) -> Shape {
    if format == Format::Csr { [count].into() } else { whole.with(0, count) }
}

/// The same items, each of which `announce` has seen some time before.
fn announced<P: Copy + Default>(items: impl Iterator<Item = P>, announce: impl Fn(P)) -> impl Iterator<Item = P> {
    let mut items = items.fuse();
    let mut waiting = [P::default(); ROWS_AHEAD];
    let (mut taken, mut given) = (0, 0);
    std::iter::from_fn(move || {
        for item in items.by_ref().take(given + ROWS_AHEAD - taken) {
            announce(item);
            waiting[taken % ROWS_AHEAD] = item;
            taken += 1;
        }
        given += 1;
        (given <= taken).then(|| waiting[(given - 1) % ROWS_AHEAD])
    })
}

/// The cells of `source` at some positions, as a tensor of `shape`. `None` gives zeros.
pub fn gather_cells(
    source: Tensor,
    positions: impl Iterator<Item = Option<usize>>,
    shape: Shape,
) -> Result<OwnedTensor> {
    let mut cells = OwnedTensor::new(Spec::new(&shape, source.dtype))?;
    fill_cells(source, positions, shape.size_of(1..), &mut cells.buffer);
    Ok(cells)
}

/// As [`gather_cells`], into the bytes of some cells of `width` elements.
pub fn fill_cells(source: Tensor, positions: impl Iterator<Item = Option<usize>>, width: usize, cells: &mut [u8]) {
    if cells.is_empty() {
        return;
    }
    with_bits!(source.dtype, T => {
        let (source, cells) = (source.bits::<T>(), bytemuck::cast_slice_mut::<u8, T>(cells));
        if width == 1 {
            let values = positions.map(|position| position.map_or(T::default(), |position| source[position]));
            return cells.iter_mut().zip(values).for_each(|(cell, value)| *cell = value);
        }
        let positions = announced(positions, |position| prefetch_row(source, position.unwrap_or(0), width));
        for (cell, position) in cells.chunks_mut(width).zip(positions) {
            match position {
                Some(position) => cell.copy_from_slice(&source[position * width..][..width]),
                None => cell.fill(T::default()),
            }
        }
    });
}

/// Writes each of `cells` to its position among the cells of `target`.
pub fn put_cells(cells: Tensor, positions: impl Iterator<Item = usize>, target: &mut [u8]) {
    if cells.bytes.is_empty() {
        return;
    }
    with_bits!(cells.dtype, T => {
        let (width, target) = (cells.shape.size_of(1..), bytemuck::cast_slice_mut::<u8, T>(target));
        for (cell, position) in cells.bits::<T>().chunks(width).zip(positions) {
            match cell {
                &[only] => target[position] = only,
                _ => target[position * width..][..width].copy_from_slice(cell),
            }
        }
    });
}

/// The cells that are in either list, ascending and without repeats.
pub fn union_of(first: &[i64], second: &[i64]) -> Result<Vec<i64>> {
    let mut union = fallible::with_capacity(first.len() + second.len())?;
    if first.is_sorted() && second.is_sorted() {
        let (mut first, mut second) = (first, second);
        while let (Some(&one), Some(&other)) = (first.first(), second.first()) {
            union.push(one.min(other));
            first = &first[usize::from(one <= other)..];
            second = &second[usize::from(other <= one)..];
        }
        union.extend(first.iter().chain(second));
    } else {
        union.extend(first.iter().chain(second));
        union.sort_unstable();
    }
    union.dedup();
    Ok(union)
}

/// The positions of the `cells`, of `width` elements each, that are not all zeros.
fn nonzero_cells<T: Element>(cells: &[T], width: usize) -> Result<Vec<i64>> {
    const PER_WORD: usize = u64::BITS as usize;
    let is_kept = |value: &T| *value != T::default();
    // One pass leaves a bit for each cell, without a branch that the processor could not predict.
    let word_of = |cells: &[T]| {
        let mut flags = [false; PER_WORD];
        match width {
            1 => flags.iter_mut().zip(cells).for_each(|(flag, value)| *flag = is_kept(value)),
            _ => flags.iter_mut().zip(cells.chunks(width)).for_each(|(flag, cell)| *flag = cell.iter().any(is_kept)),
        }
        bits_of(&flags)
    };
    let words = cells.chunks(width.saturating_mul(PER_WORD)).map(word_of).try_vec()?;
    let mut positions = fallible::with_capacity(words.iter().map(|word| word.count_ones() as usize).sum())?;
    for (first, mut word) in (0..).step_by(PER_WORD).zip(words) {
        while word != 0 {
            positions.push(first + i64::from(word.trailing_zeros()));
            word &= word - 1;
        }
    }
    Ok(positions)
}

impl SparseTensor {
    /// From cells that are in range, in rows that do not descend, and their values.
    pub fn from_cells(format: Format, spec: Spec, cells: &[i64], values: OwnedTensor) -> Result<Self> {
        if format != Format::Csr {
            return Self::new(format, spec, values, vec![index_tensor(cells)?]);
        }
        let (rows, columns) = (spec.shape[0], spec.shape[1] as i64);
        let (mut starts, mut indices) = (OwnedTensor::zeroed(Spec::new([rows + 1], DType::I64))?, index_tensor(cells)?);
        if !cells.is_empty() {
            let mut starts = starts.view_mut();
            let starts = starts.data::<i64>();
            let (mut indices, mut done) = (indices.view_mut(), 0);
            let indices = indices.data::<i64>();
            for (row, end) in (0..).zip(&mut starts[1..]) {
                while let Some(index) = indices.get_mut(done).filter(|index| **index < (row + 1) * columns) {
                    (*index, done) = (*index - row * columns, done + 1);
                }
                *end = done as i64;
            }
        }
        Self::new(format, spec, values, vec![starts, indices])
    }

    /// Keeps the cells that are not all zeros.
    pub fn from_dense(format: Format, dense: Tensor) -> Result<Self> {
        format.check(&dense.spec())?;
        let width = cell_shape(format, dense.shape, 1).size().max(1);
        let cells = with_element!(dense.dtype, T => nonzero_cells(dense.data::<T>(), width))?;
        let positions = cells.iter().map(|&cell| Some(cell as usize));
        let values = gather_cells(dense, positions, cell_shape(format, dense.shape, cells.len()))?;
        Self::from_cells(format, dense.spec(), &cells, values)
    }

    pub fn to_dense(&self) -> Result<OwnedTensor> {
        self.check()?;
        let mut dense = OwnedTensor::zeroed(self.spec.clone())?;
        put_cells(self.values(), self.cells()?.iter().map(|&cell| cell as usize), &mut dense.buffer);
        Ok(dense)
    }

    /// The number of each stored cell.
    pub fn cells(&self) -> Result<Cow<'_, [i64]>> {
        if self.format == Format::RowSparse {
            return Ok(self.indices().into());
        }
        let mut cells = fallible::to_vec(self.indices())?;
        let columns = self.spec.shape[1];
        for row in 0..self.spec.shape[0] {
            cells[self.row(row)].iter_mut().for_each(|cell| *cell += (row * columns) as i64);
        }
        Ok(cells.into())
    }

    /// The place of each stored cell, by its number.
    fn places(&self) -> Result<HashMap<i64, usize>> {
        let mut places = HashMap::new();
        places.try_reserve(self.indices().len())?;
        places.extend(self.cells()?.iter().copied().zip(0..));
        Ok(places)
    }

    /// A function from a cell's number, which must be in range, to its place among the stored ones.
    pub fn finder(&self) -> Result<impl Fn(i64) -> Option<usize> + Sync> {
        let (indices, shape) = (self.indices(), &self.spec.shape);
        let unordered = (!self.check()?).then(|| self.places()).transpose()?;
        Ok(move |cell: i64| match (&unordered, self.format) {
            (Some(places), _) => places.get(&cell).copied(),
            (_, Format::Csr) => {
                let row = self.row(cell as usize / shape[1]);
                indices[row.clone()].binary_search(&(cell % shape[1] as i64)).ok().map(|at| row.start + at)
            }
            _ if indices.len() == shape[0] => Some(cell as usize),
            _ => indices.binary_search(&cell).ok(),
        })
    }

    /// The values of some cells, with zeros for those that are not stored.
    pub fn at(&self, cells: &[i64]) -> Result<OwnedTensor> {
        let shape = cell_shape(self.format, &self.spec.shape, cells.len());
        if self.format == Format::RowSparse && self.check()? && cells == self.indices() {
            return OwnedTensor::converted(self.values(), self.values().dtype);
        }
        gather_cells(self.values(), cells.iter().copied().map(self.finder()?), shape)
    }

    /// Overwrites rows of a row-sparse tensor. If it lacks one, it stores all from then on, so that this stays cheap.
    pub fn put_rows(&mut self, rows: &[i64], values: Tensor) -> Result<()> {
        let mut places = rows.iter().copied().map_while(self.finder()?).try_vec()?;
        if places.len() < rows.len() {
            places = rows.iter().map(|&row| row as usize).try_vec()?;
            let mut all = OwnedTensor::new(Spec::new([self.spec.shape[0]], DType::I64))?;
            all.view_mut().data::<i64>().iter_mut().zip(0..).for_each(|(index, row)| *index = row);
            *self = Self::new(self.format, self.spec.clone(), self.to_dense()?, vec![all])?;
        }
        put_cells(values, places.into_iter(), &mut self.values.buffer);
        Ok(())
    }
}
