//! Statistics for each name, as a table or as JSON.

use std::collections::BTreeMap;

use super::event::{Event, Kind, STORAGE, quoted};

/// Further names are counted together, which bounds the profiler's memory.
const MOST_ROWS: usize = 1 << 16;
const OTHERS: &str = "(others)";
const LAYERS: &str = "layer";
/// As in MXNet's table.
const LEAST_NAME_WIDTH: usize = 25;

#[derive(Clone, Copy)]
pub enum Format {
    Table,
    Json,
}

#[derive(Clone, Copy)]
pub enum SortKey {
    Total,
    Average,
    Least,
    Most,
    Count,
}

#[derive(Clone, Copy)]
pub struct Order {
    pub key: SortKey,
    pub is_ascending: bool,
}

/// In milliseconds, or in thousands of a counter's unit.
struct Row {
    count: u64,
    sum: f64,
    /// The sum of the spans, or a counter's last value.
    total: f64,
    least: f64,
    most: f64,
}

impl Row {
    const EMPTY: Self = Self { count: 0, sum: 0.0, total: 0.0, least: f64::INFINITY, most: f64::NEG_INFINITY };

    fn get(&self, key: SortKey) -> f64 {
        match key {
            SortKey::Total => self.total,
            SortKey::Average => self.sum / self.count as f64,
            SortKey::Least => self.least,
            SortKey::Most => self.most,
            SortKey::Count => self.count as f64,
        }
    }
}

/// A statistic, its JSON key and its heading in the table.
type Column = (SortKey, &'static str, &'static str);

fn columns(category: &str) -> &'static [Column] {
    use SortKey::*;
    if category == STORAGE {
        &[(Least, "Min", "Min Use  (kB)"), (Most, "Max", "Max Use  (kB)"), (Average, "Avg", "Avg Use  (kB)")]
    } else {
        &[
            (Total, "Total", "Time (ms)"),
            (Least, "Min", "Min Time (ms)"),
            (Most, "Max", "Max Time (ms)"),
            (Average, "Avg", "Avg Time (ms)"),
        ]
    }
}

type Rows = BTreeMap<String, Row>;

#[derive(Default)]
pub struct Summary {
    categories: BTreeMap<String, Rows>,
    row_count: usize,
}

impl Summary {
    pub fn add(&mut self, event: &Event) {
        let value = match event.kind {
            Kind::Operator { length, .. } | Kind::Nested(length) | Kind::Task(length) => length.as_secs_f64() * 1e3,
            Kind::Counter(value) => value as f64 / 1e3,
            Kind::Marker(_) => return,
        };
        let is_level = matches!(event.kind, Kind::Counter(_));
        if let Kind::Operator { step: Some(step), .. } = event.kind {
            self.add_to_row(event.category, step.operator, value, is_level);
            self.add_to_row(LAYERS, &format!("{} ({})", step.layer, step.operator), value, is_level);
        } else {
            self.add_to_row(event.category, event.name, value, is_level);
        }
    }

    fn add_to_row(&mut self, category: &str, name: &str, value: f64, is_level: bool) {
        let is_known = || self.categories.get(category).is_some_and(|rows| rows.contains_key(name));
        let has_room = self.row_count < MOST_ROWS || is_known();
        let (category, name) = if has_room { (category, name) } else { (OTHERS, OTHERS) };
        let row = self.categories.entry(category.into()).or_default().entry(name.into()).or_insert(Row::EMPTY);
        self.row_count += usize::from(row.count == 0);
        row.count += 1;
        row.sum += value;
        row.total = if is_level { value } else { row.sum };
        (row.least, row.most) = (row.least.min(value), row.most.max(value));
    }

    pub fn print(&self, format: Format, order: Order) -> String {
        match format {
            Format::Table => {
                let tables: String = self.categories.iter().map(|(name, rows)| table(name, rows, order)).collect();
                format!("\nProfile Statistics:\n\tNote the difference in units for different entries.\n{tables}")
            }
            Format::Json => {
                let section = |is_memory: bool| {
                    let chosen = self.categories.iter().filter(|(name, _)| (*name == STORAGE) == is_memory);
                    object(chosen.map(|(name, rows)| (name.as_str(), json(name, rows, order))))
                };
                let units = object([("Time", quoted("ms")), ("Memory", quoted("kB"))]);
                object([("Time", section(false)), ("Memory", section(true)), ("Unit", units)]) + "\n"
            }
        }
    }
}

fn sorted(rows: &Rows, order: Order) -> Vec<(&str, &Row)> {
    let mut rows: Vec<_> = rows.iter().map(|(name, row)| (name.as_str(), row)).collect();
    rows.sort_by(|a, b| a.1.get(order.key).total_cmp(&b.1.get(order.key)));
    if !order.is_ascending {
        rows.reverse();
    }
    rows
}

fn table(category: &str, rows: &Rows, order: Order) -> String {
    let width = rows.keys().map(|name| name.chars().count()).fold(LEAST_NAME_WIDTH, usize::max);
    let line = |name: &str, count: &str, cell: &dyn Fn(&Column) -> String| {
        let cells: String = columns(category).iter().map(|column| format!(" {:>16}", cell(column))).collect();
        format!("{name:<width$} {count:>15}{cells}\n")
    };
    let mut text = format!("{category}\n=================\n");
    text += &line("Name", "Total Count", &|column| column.2.into());
    text += &line("----", "-----------", &|column| "-".repeat(column.2.len()));
    for (name, row) in sorted(rows, order) {
        text += &line(name, &row.count.to_string(), &|column| format!("{:.4}", row.get(column.0)));
    }
    text + "\n"
}

fn json(category: &str, rows: &Rows, order: Order) -> String {
    object(sorted(rows, order).into_iter().map(|(name, row)| {
        let cells = columns(category).iter().map(|&(key, label, _)| (label, format!("{:.4}", row.get(key))));
        (name, object([("Count", row.count.to_string())].into_iter().chain(cells)))
    }))
}

/// The members keep their order, which is the sorting that was asked for.
fn object<'a>(members: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let members: Vec<_> = members.into_iter().map(|(key, value)| format!("\n{}: {value}", quoted(key))).collect();
    format!("{{{}\n}}", members.join(",").replace('\n', "\n    "))
}
