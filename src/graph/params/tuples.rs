use std::fmt::{self, Display};
use std::ops::Deref;

use mxide_tensor::{Result, Shape, ensure, error};

use super::Param;

/// Reads `(a, b)`, `[a, b,]` or a lone `a`.
fn parse_items<T: Param>(text: &str) -> Result<Vec<T>> {
    let Some(inner) = text.strip_prefix(['(', '[']) else { return Ok(vec![T::parse(text)?]) };
    let inner = inner.strip_suffix([')', ']']).ok_or_else(|| error!("{text:?} has no closing bracket"))?.trim();
    let mut depth = 0;
    let is_separator = |character| {
        depth += i32::from(matches!(character, '(' | '[')) - i32::from(matches!(character, ')' | ']'));
        character == ',' && depth == 0
    };
    let items = inner.split_terminator(is_separator).map(|item| T::parse(item.trim()));
    items.collect::<Result<_>>().map_err(|error| error.within(format_args!("in {text:?}")))
}

fn list<T: Display>(items: &[T]) -> String {
    format!("[{}]", items.iter().map(T::to_string).collect::<Vec<_>>().join(","))
}

/// A `Shape(tuple)`: integers that may be dimensions, axes or codes. `None` reads as empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dims(pub Vec<i64>);

impl Dims {
    /// The values as sizes, none less than `least`.
    pub fn sizes(&self, name: &str, least: i64) -> Result<Shape> {
        ensure!(self.iter().all(|&size| size >= least), "every value of {name} {self} must be at least {least}");
        Ok(self.iter().map(|&size| size as usize).collect())
    }

    /// The values as axes of a shape, which may repeat.
    pub fn any_axes(&self, shape: &Shape) -> Result<Vec<usize>> {
        self.iter().map(|&axis| shape.axis(axis)).collect()
    }

    /// The values as distinct axes of a shape.
    pub fn axes(&self, shape: &Shape) -> Result<Vec<usize>> {
        let axes = self.any_axes(shape)?;
        ensure!((1..axes.len()).all(|at| !axes[..at].contains(&axes[at])), "the axes {self} name an axis twice");
        Ok(axes)
    }
}

impl Deref for Dims {
    type Target = [i64];

    fn deref(&self) -> &[i64] {
        &self.0
    }
}

impl Display for Dims {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&list(self))
    }
}

impl Param for Dims {
    fn type_text() -> String {
        "Shape(tuple)".into()
    }

    fn optional_text() -> String {
        "Shape or None".into()
    }

    fn default_text(&self) -> String {
        self.to_string()
    }

    fn parse(text: &str) -> Result<Self> {
        if text == "None" { Ok(Self::default()) } else { parse_items(text).map(Self) }
    }
}

/// A `Shape(tuple)` that tells `None` from `()`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MaybeDims(pub Option<Dims>);

impl Param for MaybeDims {
    fn type_text() -> String {
        Dims::type_text()
    }

    fn default_text(&self) -> String {
        self.0.default_text()
    }

    fn parse(text: &str) -> Result<Self> {
        Param::parse(text).map(Self)
    }
}

/// A `Shape(tuple)` whose items may be `None`, as the bounds of a slice are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bounds(pub Vec<Option<i64>>);

impl Param for Bounds {
    fn type_text() -> String {
        Dims::type_text()
    }

    fn default_text(&self) -> String {
        list(&self.0.iter().map(Param::default_text).collect::<Vec<_>>())
    }

    fn parse(text: &str) -> Result<Self> {
        if text == "None" { Ok(Self::default()) } else { parse_items(text).map(Self) }
    }
}

/// A `tuple of <T>`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tuple<T>(pub Vec<T>);

impl<T> Deref for Tuple<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Param + Display> Param for Tuple<T> {
    fn type_text() -> String {
        format!("tuple of <{}>", T::type_text())
    }

    fn default_text(&self) -> String {
        list(self)
    }

    fn parse(text: &str) -> Result<Self> {
        if text == "None" { Ok(Self(Vec::new())) } else { parse_items(text).map(Self) }
    }
}
