//! Reads sparse rows from LibSVM text: `label column:value column:value ...`, with columns from 0 or from 1.

use std::ops::Range;

use mxide_graph::Attrs;
use mxide_graph::params::Params;
use mxide_graph::prelude::*;
use mxide_runtime::Array;
use mxide_tensor::sparse::index_tensor;
use mxide_tensor::{Device, Format, SparseTensor};

use crate::batches::{Batch, Batcher, Batches, Samples};
use crate::input::{DataPath, NO_FILE};
use crate::markers::{may_be_marker, starts_comment};
use crate::settings::{self, Delivery, Shard, batch_spec};
use crate::text::{Place, TextFiles};

params! {
    pub struct LibSvm {
        /// The file of samples, one in each row; or a directory, a pattern, or several paths with `;` between.
        data_libsvm: String,
        /// The number of columns.
        data_shape: Dims,
        /// A file whose rows are sparse labels, in place of those that start the samples' rows.
        label_libsvm: String = NO_FILE.into(),
        /// The number of columns in the file of labels.
        label_shape: Dims = Dims(vec![1]),
    }
}

choice! {
    enum Syntax { LibSvm = "libsvm" }
}

params! {
    /// What may follow a `?` in the path.
    struct Options {
        /// The kind of text.
        format: Syntax = Syntax::LibSvm,
        /// 0 counts columns from 0, and a positive number from 1. A negative one counts from 1 unless a column is 0.
        indexing_mode: i32 = 0,
    }
}

struct Row {
    label: f64,
    /// Columns, in order, and their values. A column may repeat, as hashed features do.
    entries: Vec<(i64, f64)>,
}

fn number(text: &str) -> Result<f64> {
    text.parse().map_err(|_| error!("\"{text:.40}\" is not a number"))
}

/// The label and the pairs after it, or `None` for a comment or a title, which has no digit.
fn content(line: &str, place: Place) -> Option<&str> {
    let comment = line.match_indices('#').find(|&(at, _)| at > 0 || starts_comment(line));
    let content = comment.map_or(line, |(at, _)| &line[..at]).trim();
    let has_digit = content.contains(|letter: char| letter.is_ascii_digit());
    let is_title = place.is_before_data && !has_digit && !may_be_marker(content);
    (!content.is_empty() && !is_title).then_some(content)
}

/// Reads a line's content, whose columns must be in a range.
fn row(content: &str, columns: &Range<usize>) -> Result<Row> {
    let mut joined = String::new();
    let mut content = content;
    if content.contains(" :") || content.contains(": ") {
        joined.try_reserve(content.len() + 1)?;
        joined.extend(content.split(':').flat_map(|piece| [piece.trim(), ":"]));
        joined.pop();
        content = &joined;
    }
    let separates = |letter: char| letter.is_whitespace() || letter == ',' || letter == ';';
    let mut fields = content.split(separates).filter(|field| !field.is_empty());
    let first = fields.next().unwrap_or(content);
    // A weight may follow the label. It is checked, but no batch has a place for it.
    let (label, weight) = first.split_once(':').unwrap_or((first, "1"));
    let label = number(label)?;
    number(weight)?;

    let mut entries = Vec::new();
    for field in fields.filter(|field| !field.starts_with("qid:")) {
        let Some((column, value)) = field.split_once(':') else {
            let hint =
                if content.contains(',') { "; the decimal mark must be a point, and a row has one label" } else { "" };
            bail!("{field:.40} is not column:value{hint}");
        };
        let Some(column) = column.parse().ok().filter(|column| columns.contains(column)) else {
            let (first, last) = (columns.start, columns.end - 1);
            let hint = if first == 0 { "; if they count from 1, end the path with ?indexing_mode=1" } else { "" };
            bail!("the index {column:.40} is out of range: the columns are {first} to {last}{hint}");
        };
        entries.try_push(((column - columns.start) as i64, number(value)?))?;
    }
    if !entries.is_sorted_by_key(|entry| entry.0) {
        // A column's values keep their order, and a stable sort takes a buffer.
        fallible::ensure_room(size_of_val(&entries[..]))?;
        entries.sort_by_key(|entry| entry.0);
    }
    Ok(Row { label, entries })
}

struct Table {
    text: TextFiles,
    /// The numbers that the columns have in the files.
    columns: Range<usize>,
}

impl Table {
    fn new(path: &str, shape: &Dims, name: &str) -> Result<Self> {
        let shape = shape.sizes(name, 1)?;
        ensure!(shape.len() == 1, "{name} must have one dimension, but is {shape}");
        let DataPath { files, options } = DataPath::parse(path)?;
        let Options { format: Syntax::LibSvm, indexing_mode } =
            Options::parse(&options).map_err(|error| error.within(path))?;
        let mut text = TextFiles::new(files);
        let counts_from_one = indexing_mode > 0 || indexing_mode < 0 && !has_column_zero(&mut text)?;
        let first = usize::from(counts_from_one);
        Ok(Self { text, columns: first..first + shape[0] })
    }

    fn next(&mut self) -> Result<Option<Row>> {
        self.text.next(|line, place| content(line, place).map(|content| row(content, &self.columns)).transpose())
    }

    fn stack<'a>(&self, rows: impl Iterator<Item = &'a Row>, batch_size: usize, dtype: DType) -> Result<Array> {
        let spec = batch_spec(batch_size, &[self.columns.len()], dtype)?;
        let mut starts = vec![0];
        let mut columns = Vec::new();
        let mut values = Vec::new();
        for row in rows {
            columns.try_extend(row.entries.iter().map(|entry| entry.0))?;
            values.try_extend(row.entries.iter().map(|entry| entry.1))?;
            starts.try_push(values.len() as i64)?;
        }
        starts.try_resize(batch_size + 1, values.len() as i64)?;
        let values = OwnedTensor::converted(Tensor::of(&[values.len()].into(), &values), dtype)?;
        let indices = vec![index_tensor(&starts)?, index_tensor(&columns)?];
        Ok(Array::sparse(SparseTensor::new(Format::Csr, spec, values, indices)?, Device::CPU))
    }
}

fn has_column_zero(text: &mut TextFiles) -> Result<bool> {
    let starts_at_zero = |line: &str, place| {
        let row = content(line, place).map(|content| row(content, &(0..usize::MAX))).transpose()?;
        Ok(row.filter(|row| row.entries.first().is_some_and(|entry| entry.0 == 0)))
    };
    Ok(text.next(starts_at_zero)?.is_some())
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
            let (part, parts) = self.part;
            let [start, end] = [part, part + 1].map(|part| part * self.data.text.len().div_ceil(parts));
            let parse = |line: &str, place: Place| {
                let Some(content) = content(line, place) else { return Ok(None) };
                Ok(Some(match place.offset {
                    // A line that starts exactly on a border belongs to the part before it, as in MXNet.
                    offset if part > 0 && offset <= start => Err(Elsewhere::Before),
                    offset if part + 1 < parts && offset > end => Err(Elsewhere::After),
                    _ => Ok(row(content, &self.data.columns)?),
                }))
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
        let index = rows.iter().map(|row| row.0).chain(std::iter::repeat(0)).take(batch_size).try_vec()?;
        Ok(Batch { data, label, index: index.into(), pad: 0 })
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
    let is_single = settings.label_shape.0.iter().all(|&len| len == 1);
    ensure!(labels.is_some() || is_single, "without label_libsvm, label_shape must be (1,)");
    let (dtype, part) = (settings::parse::<Delivery>(attrs)?.dtype(), settings::parse::<Shard>(attrs)?.checked()?);
    Batcher::boxed(Rows { settings, data, labels, dtype, part, count: 0 }, attrs)
}
