//! Which of the user's layers a node serves, for messages and profiles.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

/// It reads as its name, which may be empty.
#[derive(Clone, Default)]
pub struct LayerName {
    name: Arc<str>,
    /// The operator that the user chose, whatever passes have made of it. Empty where there was none.
    pub operator: &'static str,
    /// Whether the node is a part of that operator's gradient.
    pub is_backward: bool,
    /// Whether the user wants its results computed again for a backward pass, and not kept.
    pub is_mirrored: bool,
}

impl LayerName {
    pub fn new(name: Arc<str>, operator: &'static str) -> Self {
        Self { name, operator, is_backward: false, is_mirrored: false }
    }

    pub fn backward(&self) -> Self {
        Self { is_backward: true, ..self.clone() }
    }
}

impl Deref for LayerName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for LayerName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}
