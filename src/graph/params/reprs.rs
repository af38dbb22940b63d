//! NumPy 2 prints a scalar with its type, and Python's front end passes `str` of a tuple on: `(np.int64(1), 2)`.

use std::borrow::Cow;

use super::Attrs;

const PREFIX: &str = "np.";

/// The text with each NumPy scalar written as a plain value, which MXNet reads too.
///
/// Only a whole value or a whole item of a list is rewritten, so prose and JSON strings stay as they are.
pub fn plain_text(text: &str) -> Cow<'_, str> {
    let is_value = text.starts_with(PREFIX) || (text.starts_with(['(', '[']) && !text.contains('"'));
    if !is_value || !text.contains(PREFIX) {
        return text.into();
    }
    let mut plain = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once(PREFIX) {
        plain += before;
        let starts_item = plain.trim_end().chars().next_back().is_none_or(|last| "([,".contains(last));
        let (value, remainder) = scalar(after).filter(|_| starts_item).unwrap_or((PREFIX, after));
        plain += value;
        rest = remainder;
    }
    (plain + rest).into()
}

/// The value in `int64(2)` or `True_` at the start of a text, and what follows it.
fn scalar(text: &str) -> Option<(&str, &str)> {
    let boolean =
        ["True", "False"].into_iter().find_map(|word| Some((word, text.strip_prefix(word)?.strip_prefix('_')?)));
    let (value, rest) = boolean.or_else(|| number(text))?;
    let ends_item = rest.trim_start().chars().next().is_none_or(|next| ")],".contains(next));
    ends_item.then_some((value, rest))
}

fn number(text: &str) -> Option<(&str, &str)> {
    let is_in_value = |character: char| character.is_alphanumeric() || "+-.'".contains(character);
    let is_number_type = ["int", "uint", "float", "long", "ulong"].iter().any(|start| text.starts_with(start));
    let inside = text.trim_start_matches(char::is_alphanumeric).strip_prefix('(').filter(|_| is_number_type)?;
    let (value, rest) = inside.split_at(inside.find(|character| !is_in_value(character))?);
    let rest = rest.strip_prefix(')')?;
    // A long double is quoted.
    let value = value.trim_matches('\'');
    value.parse::<f64>().is_ok().then_some((value, rest))
}

/// Applies [`plain_text`] to every value.
pub fn plain_attrs(mut attrs: Attrs) -> Attrs {
    for value in attrs.values_mut() {
        if let Cow::Owned(plain) = plain_text(value) {
            *value = plain;
        }
    }
    attrs
}

#[cfg(test)]
mod tests {
    use super::plain_text;

    #[test]
    fn scalars_lose_their_types() {
        for (text, plain) in [
            ("np.int64(2)", "2"),
            ("np.float32(-1e-05)", "-1e-05"),
            ("np.float64(inf)", "inf"),
            ("np.longdouble('0.5')", "0.5"),
            ("np.True_", "True"),
            ("(np.int64(1), None, np.uint8(2))", "(1, None, 2)"),
            ("[(np.int32(1),), (np.False_, 3)]", "[(1,), (False, 3)]"),
        ] {
            assert_eq!(plain_text(text), plain);
        }
    }

    #[test]
    fn other_text_stays() {
        for text in
            ["np.ones(2) is a vector", "see np.int64(2)", "np.sum(x)", "(jnp.int64(2),)", r#"["a, np.int8(1), b"]"#]
        {
            assert_eq!(plain_text(text), text);
        }
    }
}
