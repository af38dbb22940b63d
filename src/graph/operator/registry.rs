//! The list of operators, by name.

use std::ops::Range;
use std::sync::OnceLock;

use mxide_tensor::{Result, Shape, error};
use rustc_hash::FxHashMap;

use super::{Names, Op, Operator};
use crate::fusion::Fusion;
use crate::params::{Field, Params, UNLISTED};
use crate::{Attrs, Symbol};

type Build = dyn Fn(&Attrs) -> Result<Box<dyn Operator>> + Send + Sync;

/// An operator as the registry lists it, before it has parameters.
pub struct OpDef {
    names: &'static str,
    stands_for: Option<&'static str>,
    description: &'static str,
    inputs: &'static [&'static str],
    fields: fn() -> Vec<Field>,
    build: Box<Build>,
    count_key: &'static str,
    adjust_arguments: fn(&mut Vec<Field>),
    pub(super) is_monitored_by_position: bool,
}

impl OpDef {
    /// `names` is the name and its aliases, with spaces between. An input `"data[]"` is a list of `num_args` arrays.
    pub fn new<P: Params, O: Operator>(
        names: &'static str,
        description: &'static str,
        inputs: &'static [&'static str],
        build: impl Fn(P) -> O + Send + Sync + 'static,
    ) -> Self {
        Self::from_attrs(names, description, inputs, P::fields, move |attrs| Ok(Box::new(build(P::parse(attrs)?))))
    }

    /// For an operator that reads its attributes itself.
    pub fn from_attrs(
        names: &'static str,
        description: &'static str,
        inputs: &'static [&'static str],
        fields: fn() -> Vec<Field>,
        build: impl Fn(&Attrs) -> Result<Box<dyn Operator>> + Send + Sync + 'static,
    ) -> Self {
        let count_key = if inputs.iter().any(|input| input.ends_with("[]")) { "num_args" } else { "" };
        Self {
            names,
            stands_for: None,
            description,
            inputs,
            fields,
            build: Box::new(build),
            count_key,
            adjust_arguments: |_| {},
            is_monitored_by_position: false,
        }
    }

    /// Changes the parameter that front ends set to the number of inputs; `""` for none.
    pub fn counted_by(self, count_key: &'static str) -> Self {
        Self { count_key, ..self }
    }

    /// Has monitors see the inputs as `input0` and so on, as they do in MXNet, where programs match on that.
    pub fn monitored_by_position(self) -> Self {
        Self { is_monitored_by_position: true, ..self }
    }

    pub fn renamed(self, names: &'static str) -> Self {
        Self { names, ..self }
    }

    /// For what MXNet has as an alias of another operator: it is listed and saved under that one's name.
    pub fn standing_for(self, name: &'static str) -> Self {
        Self { stands_for: Some(name), ..self }
    }

    /// Edits the listed arguments, for the operators that MXNet lists in an unusual order or with unusual texts.
    pub fn listed_as(self, adjust_arguments: fn(&mut Vec<Field>)) -> Self {
        Self { adjust_arguments, ..self }
    }

    pub fn name(&self) -> &'static str {
        self.stands_for.or(self.names().next()).unwrap_or_default()
    }

    pub(super) fn is_for_numpy(&self) -> bool {
        self.names.starts_with("_np")
    }

    /// The name, then the aliases.
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.split_ascii_whitespace()
    }

    pub fn description(&self) -> &'static str {
        self.description.trim()
    }

    pub fn count_key(&self) -> &'static str {
        self.count_key
    }

    pub(super) fn input_names(&self) -> Names {
        self.inputs.iter().map(|input| input.trim_end_matches("[]")).collect()
    }

    /// The inputs, then the parameters.
    pub fn arguments(&self) -> Vec<Field> {
        let input = |input: &&'static str| {
            let (name, brackets) = input.strip_suffix("[]").map_or((*input, ""), |name| (name, "[]"));
            let description = if brackets.is_empty() { "An input array." } else { "Input arrays." };
            Field { name, type_text: format!("NDArray-or-Symbol{brackets}"), description }
        };
        let parameters = (self.fields)().into_iter().filter(|field| field.type_text != UNLISTED);
        let mut arguments = self.inputs.iter().map(input).chain(parameters).collect();
        (self.adjust_arguments)(&mut arguments);
        arguments
    }

    pub(super) fn build(&self, attrs: &Attrs) -> Result<Box<dyn Operator>> {
        (self.build)(attrs)
    }
}

/// Declares an operator's names, inputs and parameters as a struct, which then implements [`Operator`].
/// `Struct::def()` is its entry for the family's list. Fields are as in [`params!`](crate::params!).
#[macro_export]
macro_rules! operator {
    (
        $(#[doc = $doc:literal])+
        $($name:literal)|+ ($($input:literal),*) => $visibility:vis struct $type:ident { $($fields:tt)* }
    ) => {
        $crate::params! {
            $(#[doc = $doc])+
            $visibility struct $type { $($fields)* }
        }

        impl $type {
            pub fn def() -> $crate::OpDef {
                $crate::OpDef::new(concat!($($name, " "),+), concat!($($doc),+), &[$($input),*], |parsed: Self| parsed)
            }
        }
    };
}

/// The few listed operators that the runtime needs, since what it records must be able to show in a symbol.
pub struct Vocabulary {
    pub copy: fn() -> Result<Op>,
    pub product: fn() -> Result<Op>,
    pub reshape: fn(&Shape) -> Result<Op>,
    /// Some positions of the first axis.
    pub rows: fn(Range<usize>) -> Result<Op>,
    /// A whole symbol as one node.
    pub call: fn(&Symbol) -> Result<Op>,
}

pub struct Registry {
    pub vocabulary: Vocabulary,
    defs: Vec<OpDef>,
    by_name: FxHashMap<&'static str, usize>,
    fusions: Vec<Fusion>,
    added: OnceLock<Box<Added>>,
}

/// A link in the list of the operators that came after the start, which is read without a lock.
struct Added {
    def: OpDef,
    next: OnceLock<Box<Added>>,
}

static REGISTRY: OnceLock<Registry> = OnceLock::new();

impl Registry {
    pub fn new(defs: Vec<OpDef>, fusions: Vec<Fusion>, vocabulary: Vocabulary) -> Self {
        let mut by_name = FxHashMap::default();
        for (index, def) in defs.iter().enumerate() {
            for name in def.names() {
                assert!(by_name.insert(name, index).is_none(), "operator {name} is declared twice");
            }
        }
        Self { vocabulary, defs, by_name, fusions, added: OnceLock::new() }
    }

    /// Makes a registry the process's own, unless it has one.
    pub fn install(build: impl FnOnce() -> Self) -> &'static Self {
        REGISTRY.get_or_init(build)
    }

    pub fn global() -> &'static Self {
        REGISTRY.get().expect("the registry is installed before any graph is built")
    }

    /// The operators that it started with.
    pub fn defs(&self) -> &[OpDef] {
        &self.defs
    }

    /// Adds an operator, which from now on hides any other of its name.
    pub fn add(&self, def: OpDef) {
        let (mut link, mut end) = (Box::new(Added { def, next: OnceLock::new() }), &self.added);
        while let Err(refused) = end.set(link) {
            (link, end) = (refused, end.get().map_or(end, |taken| &taken.next));
        }
    }

    /// The operators that came later, hidden ones too.
    pub fn added(&self) -> impl Iterator<Item = &OpDef> {
        std::iter::successors(self.added.get(), |link| link.next.get()).map(|link| &link.def)
    }

    pub fn find(&self, name: &str) -> Result<&OpDef> {
        let added = self.added().filter(|def| def.names == name).last();
        added
            .or_else(|| Some(&self.defs[*self.by_name.get(name)?]))
            .ok_or_else(|| error!("there is no operator {name:?}"))
    }

    /// Every name and alias once, with the operator that it stands for.
    pub fn names(&self) -> impl Iterator<Item = (&'static str, &OpDef)> {
        let all = self.defs.iter().chain(self.added()).flat_map(|def| def.names().map(move |name| (name, def)));
        all.filter(|&(name, def)| self.find(name).is_ok_and(|found| std::ptr::eq(found, def)))
    }

    pub fn fusions(&self) -> &[Fusion] {
        &self.fusions
    }
}
