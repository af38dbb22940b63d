//! Reads the number in a cell, as programs and spreadsheets write it.

use mxide_graph::prelude::*;

/// What separates thousands whatever the decimal mark: spaces that do not break, and the Swiss apostrophe.
const GROUP_MARKS: [char; 3] = ['\u{A0}', '\u{202F}', '\''];
const MINUS_SIGN: char = '\u{2212}';
/// No number with separators is longer. It bounds the copies that are made of a cell.
const LONGEST_NUMBER: usize = 4096;

/// A file's decimal mark. The other mark may separate thousands.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mark {
    /// No number has shown it. A point is taken for it, as in MXNet, and a comma is an error.
    Unknown,
    Point,
    Comma,
}

impl Mark {
    /// The only mark with which a cell is a number, if there is just one. 1,234 is a number with either.
    pub fn shown_by(cell: &str) -> Self {
        match [Self::Point, Self::Comma].map(|mark| mark.read(cell).is_some()) {
            [true, false] if cell.contains(['.', ',']) => Self::Point,
            [false, true] => Self::Comma,
            _ => Self::Unknown,
        }
    }

    fn read(self, cell: &str) -> Option<Value> {
        let as_it_is = Value::parse(cell).filter(|_| self != Self::Comma || !cell.contains('.'));
        as_it_is.or_else(|| Value::parse(&self.plain(cell)?))
    }

    /// The cell with a point for its mark, and nothing between thousands.
    fn plain(self, cell: &str) -> Option<String> {
        if cell.len() > LONGEST_NUMBER {
            return None;
        }
        let (decimal, other) = match self {
            Self::Unknown => ('.', None),
            Self::Point => ('.', Some(',')),
            Self::Comma => (',', Some('.')),
        };
        let cell = cell.replace(MINUS_SIGN, "-");
        let (whole, fraction) = cell.split_once(decimal).unwrap_or((&cell, "0"));
        let groups: Vec<_> = whole.split(|letter| Some(letter) == other || GROUP_MARKS.contains(&letter)).collect();
        let first = groups[0].trim_start_matches(['+', '-']);
        let starts_well = (1..=3).contains(&first.len()) && !first.starts_with('0');
        let are_thousands = starts_well && groups[1..].iter().all(|group| group.len() == 3);
        let point = if cell.contains(decimal) { format!(".{fraction}") } else { String::new() };
        (groups.len() == 1 || are_thousands).then(|| groups.concat() + &point)
    }
}

struct Value {
    real: f64,
    /// The same, if it was written as a whole number, which may have more digits than a float.
    whole: Option<i64>,
}

impl Value {
    fn parse(text: &str) -> Option<Self> {
        let whole = match text.strip_prefix("0x") {
            Some(digits) => i64::from_str_radix(digits, 16).ok(),
            None => text.parse().ok(),
        };
        // C prints a float's literal with an f.
        let real = text.parse().ok().or_else(|| text.strip_suffix(['f', 'F'])?.parse().ok());
        Some(Self { real: real.or(whole.map(|whole| whole as f64))?, whole })
    }
}

/// Whether a cell starts as a number does. MXNet leaves the others out of a row.
pub fn is_numeric(cell: &str) -> bool {
    let digits = cell.trim_start_matches(['+', '-', MINUS_SIGN, '.']);
    digits.starts_with(|first: char| first.is_ascii_digit()) || cell.parse::<f64>().is_ok()
}

/// Whether a cell is a number with either mark.
pub fn is_number(cell: &str) -> bool {
    [Mark::Point, Mark::Comma].iter().any(|mark| mark.read(cell).is_some())
}

pub fn number<T: Element>(cell: &str, mark: Mark) -> Result<T> {
    ensure!(!cell.is_empty(), "the value is missing");
    let Some(Value { real, whole }) = mark.read(cell) else {
        match (is_number(cell), mark) {
            (false, _) => bail!("\"{cell:.40}\" is not a number"),
            (true, Mark::Unknown) => {
                bail!("\"{cell:.40}\" is not a number for sure: write a point as the decimal mark")
            }
            (true, _) => bail!("\"{cell:.40}\" is not a number with the decimal mark that the other numbers have"),
        }
    };
    if T::DTYPE.is_float() {
        return Ok(T::of_f64(real));
    }
    // A fraction is cut off, as in MXNet.
    let is_exact = real.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64;
    let fitting = whole.or(is_exact.then_some(real as i64)).filter(|&whole| T::of_i64(whole).as_i64() == whole);
    fitting.map(T::of_i64).ok_or_else(|| error!("{cell:.40} is not a number that {} can hold", T::DTYPE))
}
