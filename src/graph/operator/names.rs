use std::borrow::Cow;

/// The names of an operator's inputs or outputs.
#[derive(Clone, Debug)]
pub struct Names(Kind);

#[derive(Clone, Debug)]
enum Kind {
    Listed(Vec<Cow<'static, str>>),
    Numbered(&'static str, usize),
}

impl Names {
    pub fn of(names: &[&'static str]) -> Self {
        names.iter().copied().collect()
    }

    /// `prefix0`, `prefix1` and so on.
    pub fn numbered(prefix: &'static str, count: usize) -> Self {
        Self(Kind::Numbered(prefix, count))
    }

    /// What outputs are called that have no names of their own.
    pub fn outputs(count: usize) -> Self {
        if count == 1 { Self::of(&["output"]) } else { Self::numbered("output", count) }
    }

    pub fn first(self, count: usize) -> Self {
        self.iter().take(count).map(Cow::into_owned).collect()
    }

    pub fn len(&self) -> usize {
        match &self.0 {
            Kind::Listed(names) => names.len(),
            Kind::Numbered(_, count) => *count,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The name at an index, or the index itself if there is none.
    pub fn get(&self, index: usize) -> Cow<'_, str> {
        match &self.0 {
            Kind::Listed(names) => names.get(index).map_or_else(|| index.to_string().into(), |name| name[..].into()),
            Kind::Numbered(prefix, _) => format!("{prefix}{index}").into(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = Cow<'_, str>> {
        (0..self.len()).map(|index| self.get(index))
    }
}

impl<T: Into<Cow<'static, str>>> FromIterator<T> for Names {
    fn from_iter<I: IntoIterator<Item = T>>(names: I) -> Self {
        Self(Kind::Listed(names.into_iter().map(Into::into).collect()))
    }
}

impl std::fmt::Display for Names {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let shown: Vec<_> = self.iter().take(16).collect();
        write!(f, "[{}{}]", shown.join(", "), if shown.len() < self.len() { ", ..." } else { "" })
    }
}
