//! The types that a graph's attributes can have, and their JSON.

use std::collections::BTreeMap;

use mxide_tensor::{Result, bail, error};
use serde_json::Value as Json;

use crate::Symbol;

/// A type that an [`Attribute`] can hold.
pub trait Kind: Sized {
    const NAME: &str;

    fn wrap(self) -> Attribute;

    fn unwrap(attribute: &Attribute) -> Result<Self>;
}

macro_rules! kind {
    ($variant:ident($type:ty) = $name:literal) => {
        impl Kind for $type {
            const NAME: &str = $name;

            fn wrap(self) -> Attribute {
                Attribute::$variant(self)
            }

            fn unwrap(attribute: &Attribute) -> Result<Self> {
                match attribute {
                    Attribute::$variant(value) => Ok(value.to_owned()),
                    other => bail!("its type must be {}, but is {}", $name, other.type_name()),
                }
            }
        }
    };
}

macro_rules! attributes {
    ($($variant:ident($type:ty) = $name:literal),+ $(,)?) => {
        #[derive(Clone)]
        pub enum Attribute {
            $($variant($type),)+
            Entries(Symbol),
        }

        $(kind!($variant($type) = $name);)+

        impl Attribute {
            fn type_name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $name,)+
                    Self::Entries(_) => Symbol::NAME,
                }
            }

            /// The value without its type, unless it is nodes.
            pub fn value(&self) -> Option<Json> {
                match self {
                    $(Self::$variant(value) => serde_json::to_value(value).ok(),)+
                    Self::Entries(_) => None,
                }
            }

            fn of_type(name: &str, value: Json) -> Result<Self> {
                let attribute = match name {
                    $($name => serde_json::from_value(value).map(Self::$variant),)+
                    _ => bail!("the type {name} is none of {}", [$($name),+].join(", ")),
                };
                attribute.map_err(|error| error!("its value is no {name}: {error}"))
            }
        }
    };
}

attributes! {
    Int(i32) = "int",
    Size(usize) = "size_t",
    Text(String) = "str",
    Ints(Vec<i32>) = "list_int",
    Texts(Vec<String>) = "list_str",
    Shapes(Vec<Vec<i64>>) = "list_shape",
    IntsByName(BTreeMap<String, i32>) = "dict_str_int",
}

kind!(Entries(Symbol) = "list of nodes");

impl Attribute {
    pub fn from_json(json: Json) -> Result<Self> {
        let (name, value): (String, Json) =
            serde_json::from_value(json).map_err(|error| error!("it must be [type, value]: {error}"))?;
        Self::of_type(&name, value)
    }

    pub fn to_json(&self) -> Option<String> {
        Some(spaced(&Json::Array(vec![self.type_name().into(), self.value()?])))
    }
}

/// JSON with a space after each separator, as NNVM writes it.
fn spaced(json: &Json) -> String {
    match json {
        Json::Array(items) => format!("[{}]", items.iter().map(spaced).collect::<Vec<_>>().join(", ")),
        Json::Object(members) => {
            let members = members.iter().map(|(key, value)| format!("{}: {}", Json::from(key.as_str()), spaced(value)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
        }
        _ => json.to_string(),
    }
}
