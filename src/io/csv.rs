//! Reads rows of numbers from CSV text.

use mxide_graph::Attrs;
use mxide_graph::prelude::*;
use mxide_tensor::with_element;

use crate::batches::{Batch, Batcher, Batches, Samples};
use crate::input::{NO_FILE, TextFiles};
use crate::settings::{self, Delivery, batch_spec};

/// What spreadsheets and statistics programs write for a missing value, and so is no column's name.
const MISSING: [&str; 5] = ["NA", "N/A", "#N/A", "NULL", "None"];

params! {
    pub struct Csv {
        /// The file of samples, one in each row; or a directory, or several paths with `;` between.
        data_csv: String,
        /// The shape of a sample.
        data_shape: Dims,
        /// The file of labels, one in each row. Without one, all labels are 0.
        label_csv: String = NO_FILE.into(),
        /// The shape of a label.
        label_shape: Dims = Dims(vec![1]),
    }
}

/// The fields of a line, without their quotes and spaces.
fn fields(line: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let separates = move |letter| {
        is_quoted ^= letter == '"';
        letter == ',' && !is_quoted
    };
    line.split(separates)
        .map(str::trim)
        .map(|field| field.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).map_or(field, str::trim))
}

/// Only a line without any number is taken for one, so that a faulty first row is not dropped unseen.
fn is_header(line: &str) -> bool {
    let is_name = |field: &str| {
        let is_missing = MISSING.iter().any(|word| word.eq_ignore_ascii_case(field));
        field.contains(char::is_alphabetic) && field.parse::<f64>().is_err() && !is_missing
    };
    let starts_with_word =
        |field: &str| field.starts_with(|first: char| !first.is_ascii_digit() && !"+-.".contains(first));
    fields(line).any(starts_with_word) && fields(line).all(|field| field.is_empty() || is_name(field))
}

fn number<T: Element>(field: &str) -> Result<T> {
    let Ok(real) = field.parse::<f64>() else {
        ensure!(!field.is_empty(), "the value is missing");
        let hint = if field.contains([';', '\t', ' ', ',']) {
            "; the separator must be a comma, and the decimal mark a point"
        } else {
            ""
        };
        bail!("{:?} is not a number{hint}", field.chars().take(40).collect::<String>());
    };
    if T::DTYPE.is_float() {
        return Ok(T::of_f64(real));
    }
    let is_exact = real.fract() == 0.0 && real.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64;
    let whole = field.parse().ok().or(is_exact.then_some(real as i64));
    let fitting = whole.filter(|&whole| T::of_i64(whole).as_i64() == whole);
    fitting.map(T::of_i64).ok_or_else(|| error!("{field} is not a number that {} can hold", T::DTYPE))
}

fn row<T: Element>(line: &str, shape: &Shape) -> Result<Vec<T>> {
    let (mut values, line) = (Vec::with_capacity(shape.size().min(line.len())), line.strip_suffix(',').unwrap_or(line));
    for (column, field) in (1..).zip(fields(line)) {
        values.push(number(field).map_err(|error| error.within(format_args!("column {column}")))?);
    }
    let (found, wanted) = (values.len(), shape.size());
    ensure!(found == wanted, "the row has {found} values, but the shape {shape} needs {wanted}");
    Ok(values)
}

/// The rows of some files, one after another.
struct Table {
    text: TextFiles,
    shape: Shape,
}

impl Table {
    fn new(paths: &str, shape: Shape) -> Result<Self> {
        batch_spec(1, &shape, DType::F64)?;
        Ok(Self { text: TextFiles::new(paths)?, shape })
    }

    fn next<T: Element>(&mut self) -> Result<Option<Vec<T>>> {
        self.text.next(|line, place| {
            (!(place.is_first_in_file && is_header(line))).then(|| row(line, &self.shape)).transpose()
        })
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
    element: std::marker::PhantomData<T>,
}

impl<T: Element> Samples for Rows<T> {
    type Sample = Row<T>;

    fn restart(&mut self, _: u64) -> Result<()> {
        self.count = 0;
        self.labels.iter_mut().chain([&mut self.data]).for_each(|table| table.text.restart());
        Ok(())
    }

    fn next(&mut self) -> Result<Option<Row<T>>> {
        let Some(data) = self.data.next()? else { return Ok(None) };
        let (index, Csv { data_csv, label_csv, .. }) = (self.count, &self.settings);
        let label = self.labels.as_mut().map_or(Ok(Some(vec![T::default()])), Table::next)?;
        let label = label.ok_or_else(|| error!("{label_csv} has only {index} rows, but {data_csv} has more"))?;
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
        Ok(Batch::new(stack(&self.data.shape, |row| &row.data)?, label, rows.iter().map(|row| row.index).collect()))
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
        Batcher::boxed(Rows::<T> { settings, data, labels, count: 0, element: std::marker::PhantomData }, attrs)
    })
}
