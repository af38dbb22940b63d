//! Operator parameters. One declaration gives the parser and the type text that bindings generate code from.

mod dtypes;
mod numbers;
mod reprs;
mod tuples;

use std::collections::BTreeMap;

pub use dtypes::{TypeIn, TypeOrNone, types};
#[doc(hidden)]
pub use mxide_graph_macros::as_written;
pub use mxide_tensor::Result;
use mxide_tensor::{bail, error};
pub use reprs::{plain_attrs, plain_text};
pub use tuples::{Bounds, Dims, MaybeDims, Tuple};

/// Parameters and other attributes, as text.
pub type Attrs = BTreeMap<String, String>;

/// The type text of a field that the registry does not list.
pub const UNLISTED: &str = "unlisted";

/// A type that a parameter can have.
pub trait Param: Sized {
    /// How the default `None` of an `Option<Self>` is spelt.
    const NONE_TEXT: &str = "None";

    fn type_text() -> String;

    /// The type text of an `Option<Self>`.
    fn optional_text() -> String {
        format!("{} or None", Self::type_text())
    }

    fn default_text(&self) -> String;

    fn parse(text: &str) -> Result<Self>;
}

impl<T: Param> Param for Option<T> {
    fn type_text() -> String {
        T::optional_text()
    }

    fn default_text(&self) -> String {
        self.as_ref().map_or_else(|| T::NONE_TEXT.into(), T::default_text)
    }

    fn parse(text: &str) -> Result<Self> {
        if text == "None" {
            return Ok(None);
        }
        // Bindings that write booleans in lower case write this so too.
        T::parse(text).map(Some).or_else(|error| if text.eq_ignore_ascii_case("none") { Ok(None) } else { Err(error) })
    }
}

impl Param for String {
    fn type_text() -> String {
        "string".into()
    }

    fn default_text(&self) -> String {
        format!("'{self}'")
    }

    fn parse(text: &str) -> Result<Self> {
        Ok(text.into())
    }
}

/// One argument of an operator, as the registry describes it.
#[derive(Clone, Debug)]
pub struct Field {
    pub name: &'static str,
    pub type_text: String,
    pub description: &'static str,
}

impl Field {
    pub fn new<T: Param>(
        name: &'static str,
        description: &'static str,
        default: Option<T>,
        text: Option<&str>,
    ) -> Self {
        let kind = T::type_text();
        let type_text = match (text, default) {
            (Some(text), _) => text.into(),
            (None, None) => format!("{kind}, required"),
            (None, Some(default)) => {
                let gap = if kind.starts_with('{') { "" } else { " " };
                format!("{kind},{gap}optional, default={}", default.default_text())
            }
        };
        Self { name: name.trim_start_matches("r#"), type_text, description: description.trim() }
    }
}

/// All the parameters of an operator; see [`params!`](crate::params!).
pub trait Params: Sized {
    fn fields() -> Vec<Field>;
    fn parse(attrs: &Attrs) -> Result<Self>;
}

/// An operator without parameters accepts any attribute, as in MXNet.
impl Params for () {
    fn fields() -> Vec<Field> {
        Vec::new()
    }

    fn parse(_: &Attrs) -> Result<()> {
        Ok(())
    }
}

#[doc(hidden)]
pub fn parse_field<T: Param>(attrs: &Attrs, name: &str, default: Option<T>) -> Result<T> {
    let name = name.trim_start_matches("r#");
    match attrs.get(name) {
        Some(text) => {
            T::parse(&plain_text(text.trim())).map_err(|error| error.within(format_args!("parameter {name}")))
        }
        None => default.ok_or_else(|| error!("the required parameter {name} ({}) is missing", T::type_text())),
    }
}

/// Keys like `__key__` are attributes of the node, not parameters.
#[doc(hidden)]
pub fn reject_unknown(attrs: &Attrs, names: &[&str]) -> Result<()> {
    let names = || names.iter().map(|name| name.trim_start_matches("r#"));
    let is_attribute = |key: &str| key.len() > 4 && key.starts_with("__") && key.ends_with("__");
    match attrs.keys().find(|&key| !is_attribute(key) && !names().any(|name| name == key)) {
        Some(key) => bail!("there is no parameter '{key}'; there are {}", names().collect::<Vec<_>>().join(", ")),
        None => Ok(()),
    }
}

#[doc(hidden)]
pub fn choice_text(choices: &[&str], is_optional: bool) -> String {
    let mut choices: Vec<_> = choices.iter().map(|choice| format!("'{choice}'")).collect();
    choices.sort_by(|a, b| a.trim_matches('\'').cmp(b.trim_matches('\'')));
    format!("{{{}{}}}", if is_optional { "None, " } else { "" }, choices.join(", "))
}

#[doc(hidden)]
pub fn not_a_choice<T: Param>(text: &str) -> Result<T> {
    bail!("'{text}' is not one of {}", T::type_text())
}

/// Declares a struct of parameters. A field without a default is required, and `=> "text"` overrides its type text.
/// A field that nothing reads must say why, with `#[ignored = "reason"]`.
///
/// ```text
/// params! {
///     struct Reduce {
///         /// Keep each reduced axis, with length 1.
///         keepdims: bool = false,
///     }
/// }
/// ```
#[macro_export]
macro_rules! params {
    (
        $(#[doc = $doc:literal])*
        $visibility:vis struct $name:ident {
            $(
                $(#[doc = $field_doc:literal])+
                $(#[ignored = $reason:literal])?
                $shared:vis $field:ident: $type:ty $(= $default:expr)? $(=> $text:expr)?
            ),* $(,)?
        }
    ) => {
        $crate::params::as_written! {
            $(#[doc = $doc])*
            #[derive(Clone, Debug)]
            $visibility struct $name {
                $($(#[doc = $field_doc])+ $(#[expect(dead_code, reason = $reason)])? $visibility $shared $field: $type),*
            }
        }

        impl $crate::params::Params for $name {
            fn fields() -> Vec<$crate::params::Field> {
                vec![$($crate::params::Field::new::<$type>(
                    stringify!($field), concat!($($field_doc),+), None$(.or(Some($default)))?, None$(.or(Some($text)))?,
                )),*]
            }

            fn parse(attrs: &$crate::Attrs) -> $crate::params::Result<Self> {
                let names: &[&str] = &[$(stringify!($field)),*];
                if !names.is_empty() {
                    $crate::params::reject_unknown(attrs, names)?;
                }
                Ok(Self {
                    $($field: $crate::params::parse_field(attrs, stringify!($field), None$(.or(Some($default)))?)?),*
                })
            }
        }
    };
}

/// Declares an enum parameter: `choice! { enum Mode { Channel = "channel", Instance = "instance" } }`.
#[macro_export]
macro_rules! choice {
    ($(#[doc = $doc:literal])* $visibility:vis enum $name:ident { $($variant:ident = $text:literal),+ $(,)? }) => {
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name {
            $($variant),+
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $text),+ })
            }
        }

        impl $crate::params::Param for $name {
            const NONE_TEXT: &str = "'None'";

            fn type_text() -> String {
                $crate::params::choice_text(&[$($text),+], false)
            }

            fn optional_text() -> String {
                $crate::params::choice_text(&[$($text),+], true)
            }

            fn default_text(&self) -> String {
                format!("'{self}'")
            }

            fn parse(text: &str) -> $crate::params::Result<Self> {
                match text {
                    $($text => Ok(Self::$variant),)+
                    _ => $crate::params::not_a_choice(text),
                }
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    choice! {
        enum Mode { Wrap = "wrap", Clip = "clip" }
    }

    params! {
        struct Example {
            /// Required.
            count: i32,
            /// A float.
            eps: f32 = 1e-5,
            /// A choice.
            mode: Option<Mode> = None,
            /// A shape.
            kernel: Dims = Dims::default(),
        }
    }

    fn parse(pairs: &[(&str, &str)]) -> Result<Example> {
        Example::parse(&pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect())
    }

    #[test]
    fn type_texts_are_spelt_as_bindings_expect() {
        let texts: Vec<_> = Example::fields().into_iter().map(|field| field.type_text).collect();
        let expected = [
            "int, required",
            "float, optional, default=9.99999975e-06",
            "{None, 'clip', 'wrap'},optional, default='None'",
            "Shape(tuple), optional, default=[]",
        ];
        assert_eq!(texts, expected);
    }

    #[test]
    fn values_parse_as_front_ends_write_them() {
        let parsed = parse(&[("count", " 3"), ("eps", "1.0e-2"), ("kernel", "(3L, 5L,)"), ("__note__", "x")]).unwrap();
        assert_eq!((parsed.count, parsed.eps, parsed.mode, parsed.kernel.0), (3, 0.01, None, vec![3, 5]));
    }

    #[test]
    fn errors_name_the_parameter() {
        let message = |pairs| parse(pairs).unwrap_err().to_string();
        assert!(message(&[]).contains("count (int) is missing"));
        assert!(message(&[("count", "x")]).contains("parameter count: \"x\""));
        assert!(message(&[("count", "1"), ("colour", "red")]).contains("no parameter 'colour'"));
    }
}
