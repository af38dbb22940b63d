//! Reads rows of numbers from CSV text.

mod cells;
mod numbers;
mod pairing;
mod table;

use mxide_graph::Attrs;
use mxide_graph::prelude::*;
use mxide_tensor::with_element;

use crate::batches::{Batch, Batcher, Batches, Samples};
use crate::input::NO_FILE;
use crate::settings::{self, Delivery, batch_spec};
use table::Table;

params! {
    pub struct Csv {
        /// The file of samples, one in each row; or a directory, a pattern, or several paths with `;` between.
        data_csv: String,
        /// The shape of a sample.
        data_shape: Dims,
        /// The file of labels, one in each row. Without one, all labels are 0.
        label_csv: String = NO_FILE.into(),
        /// The shape of a label.
        label_shape: Dims = Dims(vec![1]),
    }
}

struct Row<T> {
    index: u64,
    data: Vec<T>,
    label: Vec<T>,
}

struct Rows<T> {
    settings: Csv,
    data: Table,
    labels: Option<Table>,
    count: u64,
    /// Whether a sample and its label have ever come after different numbers of skipped lines.
    have_drifted: bool,
    element: std::marker::PhantomData<T>,
}

impl<T: Element> Rows<T> {
    /// The label of the sample that has just been read.
    fn label(&mut self) -> Result<Vec<T>> {
        let Some(labels) = &mut self.labels else { return fallible::filled(T::default(), 1) };
        let Some(label) = labels.next()? else {
            let (count, Csv { data_csv, label_csv, .. }) = (self.count, &self.settings);
            let skipped = pairing::skipped_lines(&self.data.tally, &labels.tally);
            bail!("{label_csv} has only {count} rows, but {data_csv} has more{skipped}");
        };
        if !self.have_drifted && self.data.tally.gaps != labels.tally.gaps {
            // Only the whole files tell whether a gap was a sample. Reading ahead keeps wrong pairs from going out.
            if let (Some(data), Some(labels)) = (self.data.survey(T::DTYPE)?, labels.survey(T::DTYPE)?) {
                pairing::check(&data, &labels, true)?;
            }
            self.have_drifted = true;
        }
        Ok(label)
    }

    fn check_end(&mut self) -> Result<()> {
        let Some(labels) = self.labels.as_mut().filter(|_| self.data.tally.has_skipped()) else { return Ok(()) };
        labels.skip_rest(T::DTYPE)?;
        pairing::check(&self.data.tally, &labels.tally, self.have_drifted)
    }
}

impl<T: Element> Samples for Rows<T> {
    type Sample = Row<T>;

    fn restart(&mut self, _: u64) -> Result<()> {
        self.count = 0;
        self.labels.iter_mut().chain([&mut self.data]).for_each(Table::restart);
        Ok(())
    }

    fn next(&mut self) -> Result<Option<Row<T>>> {
        let Some(data) = self.data.next()? else { return self.check_end().map(|()| None) };
        let label = self.label()?;
        let index = self.count;
        self.count += 1;
        Ok(Some(Row { index, data, label }))
    }

    fn assemble(&self, rows: &[Row<T>], batch_size: usize) -> Result<Batch> {
        let stack = |shape: &[usize], part: fn(&Row<T>) -> &[T]| -> Result<_> {
            let mut tensor = OwnedTensor::zeroed(batch_spec(batch_size, shape, T::DTYPE)?)?;
            for (target, row) in tensor.view_mut().data::<T>().chunks_mut(shape.iter().product()).zip(rows) {
                target.copy_from_slice(part(row));
            }
            Ok(tensor)
        };
        let label = stack(self.labels.as_ref().map_or(&[1], |labels| &labels.shape), |row| &row.label)?;
        Batch::new(stack(&self.data.shape, |row| &row.data)?, label, rows.iter().map(|row| row.index).try_vec()?)
    }

    fn origin(&self) -> &str {
        &self.settings.data_csv
    }
}

pub fn open(attrs: &Attrs) -> Result<Box<dyn Batches>> {
    let settings: Csv = settings::parse(attrs)?;
    let data = Table::new(&settings.data_csv, settings.data_shape.sizes("data_shape", 1)?)?;
    let labels = || Table::new(&settings.label_csv, settings.label_shape.sizes("label_shape", 1)?);
    let labels = (settings.label_csv != NO_FILE).then(labels).transpose()?;
    with_element!(settings::parse::<Delivery>(attrs)?.dtype(), T => {
        let element = std::marker::PhantomData;
        Batcher::boxed(Rows::<T> { settings, data, labels, count: 0, have_drifted: false, element }, attrs)
    })
}
