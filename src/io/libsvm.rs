//! Reads sparse rows from LibSVM text: `label column:value column:value ...`, with columns from 0.

use mxide_graph::Attrs;
use mxide_graph::prelude::*;
use mxide_runtime::Array;
use mxide_tensor::sparse::index_tensor;
use mxide_tensor::{Device, Format, SparseTensor};

use crate::batches::{Batch, Batcher, Batches, Samples};
use crate::input::{NO_FILE, TextFiles};
use crate::settings::{self, Delivery, Part, batch_spec};

params! {
    pub struct LibSvm {
        /// The file of samples, one in each row; or a directory, or several paths with `;` between.
        data_libsvm: String,
        /// The number of columns.
        data_shape: Dims,
        /// A file whose rows are sparse labels, in place of those that start the samples' rows.
        label_libsvm: String = NO_FILE.into(),
        /// The number of columns in the file of labels.
        label_shape: Dims = Dims(vec![1]),
    }
}

struct Row {
    label: f64,
    /// Columns, which ascend, and their values.
    entries: Vec<(i64, f64)>,
}

fn number(text: &str) -> Result<f64> {
    text.parse().map_err(|_| {
        let hint = if text.contains(',') { "; the decimal mark must be a point, and a row has one label" } else { "" };
        error!("{:?} is not a number{hint}", text.chars().take(40).collect::<String>())
    })
}

/// `None` for a line that is only a comment.
fn row(line: &str, width: usize) -> Result<Option<Row>> {
    let mut fields = line.split('#').next().unwrap_or_default().split_whitespace();
    let Some(first) = fields.next() else { return Ok(None) };
    // A weight may follow the label. It is checked, but no batch has a place for it.
    let (label, weight) = first.split_once(':').unwrap_or((first, "1"));
    let (label, _) = (number(label)?, number(weight)?);
    let mut entries = Vec::new();
    for field in fields.filter(|field| !field.starts_with("qid:")) {
        let (column, value) = field.split_once(':').ok_or_else(|| error!("{field:.40} is not column:value"))?;
        let place = column.parse::<usize>().ok().filter(|&column| column < width);
        let outside = || error!("the index {column:.40} is out of range: the columns are 0 to {}", width - 1);
        let place = place.ok_or_else(outside)?;
        entries.push((place as i64, number(value)?));
    }
    entries.sort_by_key(|entry| entry.0);
    let repeat = entries.windows(2).find(|pair| pair[0].0 == pair[1].0).map(|pair| pair[0].0);
    ensure!(repeat.is_none(), "the column {} is given twice", repeat.unwrap_or(0));
    Ok(Some(Row { label, entries }))
}

struct Table {
    text: TextFiles,
    width: usize,
}

impl Table {
    fn new(paths: &str, shape: &Dims, name: &str) -> Result<Self> {
        let shape = shape.sizes(name, 1)?;
        ensure!(shape.len() == 1, "{name} must have one dimension, but is {shape}");
        Ok(Self { text: TextFiles::new(paths)?, width: shape[0] })
    }

    fn next(&mut self) -> Result<Option<Row>> {
        self.text.next(|line, _| row(line, self.width))
    }

    fn stack<'a>(&self, rows: impl Iterator<Item = &'a Row>, batch_size: usize, dtype: DType) -> Result<Array> {
        let spec = batch_spec(batch_size, &[self.width], dtype)?;
        let (mut starts, mut columns, mut values) = (vec![0], Vec::new(), Vec::new());
        for row in rows {
            columns.extend(row.entries.iter().map(|entry| entry.0));
            values.extend(row.entries.iter().map(|entry| entry.1));
            starts.push(values.len() as i64);
        }
        starts.resize(batch_size + 1, values.len() as i64);
        let values = OwnedTensor::converted(Tensor::of(&[values.len()].into(), &values), dtype)?;
        let indices = vec![index_tensor(&starts)?, index_tensor(&columns)?];
        Ok(Array::sparse(SparseTensor::new(Format::Csr, spec, values, indices)?, Device::CPU))
    }
}

struct Rows {
    settings: LibSvm,
    data: Table,
    labels: Option<Table>,
    dtype: DType,
    /// The part to read, and the number of parts.
    part: (u64, u64),
    count: u64,
}

impl Samples for Rows {
    type Sample = (u64, Row, Option<Row>);

    fn restart(&mut self, _: u64) -> Result<()> {
        self.count = 0;
        self.labels.iter_mut().chain([&mut self.data]).for_each(|table| table.text.restart());
        Ok(())
    }

    /// The parts are runs of the samples' bytes. The labels are read in step, so that each stays with its sample.
    fn next(&mut self) -> Result<Option<Self::Sample>> {
        loop {
            let (width, (part, parts), len) = (self.data.width, self.part, self.data.text.len());
            let [start, end] = [part, part + 1].map(|part| part * len.div_ceil(parts));
            let parse = |line: &str, place: crate::input::Place| match place.offset {
                _ if line.starts_with('#') => Ok(None),
                // A line that starts exactly on a border belongs to the part before it, as in MXNet.
                offset if part > 0 && offset <= start => Ok(Some(Err(Elsewhere::Before))),
                offset if part + 1 < parts && offset > end => Ok(Some(Err(Elsewhere::After))),
                _ => row(line, width).map(|row| row.map(Ok)),
            };
            let data = match self.data.text.next(parse)? {
                None | Some(Err(Elsewhere::After)) => return Ok(None),
                Some(data) => data,
            };
            let (index, LibSvm { data_libsvm, label_libsvm, .. }) = (self.count, &self.settings);
            let missing = || error!("{label_libsvm} has only {index} rows, but {data_libsvm} has more");
            let label = self.labels.as_mut().map(|labels| labels.next()?.ok_or_else(missing)).transpose()?;
            self.count += 1;
            if let Ok(data) = data {
                return Ok(Some((index, data, label)));
            }
        }
    }

    fn assemble(&self, rows: &[Self::Sample], batch_size: usize) -> Result<Batch> {
        let data = self.data.stack(rows.iter().map(|row| &row.1), batch_size, self.dtype)?;
        let label = match &self.labels {
            Some(labels) => labels.stack(rows.iter().flat_map(|row| &row.2), batch_size, self.dtype)?,
            None => {
                let mut labels = OwnedTensor::zeroed(batch_spec(batch_size, &[], DType::F64)?)?;
                labels.view_mut().data::<f64>().iter_mut().zip(rows).for_each(|(label, row)| *label = row.1.label);
                Array::holding(OwnedTensor::converted(labels.view(), self.dtype)?, Device::CPU)
            }
        };
        let index = rows.iter().map(|row| row.0).chain(std::iter::repeat(0)).take(batch_size).collect();
        Ok(Batch { data, label, index, pad: 0 })
    }

    fn origin(&self) -> &str {
        &self.settings.data_libsvm
    }
}

/// Where a line is that belongs to another part.
enum Elsewhere {
    Before,
    After,
}

pub fn open(attrs: &Attrs) -> Result<Box<dyn Batches>> {
    let settings: LibSvm = settings::parse(attrs)?;
    let data = Table::new(&settings.data_libsvm, &settings.data_shape, "data_shape")?;
    let labels = || Table::new(&settings.label_libsvm, &settings.label_shape, "label_shape");
    let labels = (settings.label_libsvm != NO_FILE).then(labels).transpose()?;
    ensure!(labels.is_some() || settings.label_shape.0 == [1], "without label_libsvm, label_shape must be (1,)");
    let (dtype, part) = (settings::parse::<Delivery>(attrs)?.dtype(), settings::parse::<Part>(attrs)?.checked()?);
    Batcher::boxed(Rows { settings, data, labels, dtype, part, count: 0 }, attrs)
}
