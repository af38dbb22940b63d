//! What programs write in place of a number. Such a line is a row of data, and never a comment or a header.

/// Those of R, pandas and databases, and truth values.
const WORDS: [&str; 12] = ["NA", "N/A", "n.a.", "<NA>", "NaT", "NULL", "None", "nil", "\\N", "(null)", "True", "False"];
/// Markers that could as well be the names of columns.
const AMBIGUOUS_WORDS: [&str; 5] = ["missing", "undefined", "unknown", "yes", "no"];
/// What may end a marker that starts a line.
const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];

fn is_among(cell: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

/// Whether a cell is a spreadsheet's error in some language, such as `#DIV/0!`, `#NAME?`, `#N/A` or `#NV`.
fn is_spreadsheet_error(cell: &str) -> bool {
    let Some(name) = cell.strip_prefix('#') else { return false };
    let is_in_capitals = name.contains(char::is_alphabetic) && !name.contains(char::is_lowercase);
    is_in_capitals && (name.ends_with(['!', '?']) || name.contains('/') || is_among(name, &["NA", "NV"]))
}

pub fn is_marker(cell: &str) -> bool {
    is_among(cell, &WORDS) || is_spreadsheet_error(cell)
}

/// Whether a cell is a marker, unless its neighbours are names.
pub fn may_be_marker(cell: &str) -> bool {
    is_marker(cell) || is_among(cell, &AMBIGUOUS_WORDS)
}

/// Whether a text starts with the `#` of a comment.
pub fn starts_comment(text: &str) -> bool {
    if !text.starts_with('#') {
        return false;
    }
    let end = text.find(|letter: char| letter == ' ' || SEPARATORS.contains(&letter)).unwrap_or(text.len());
    let (first, rest) = text.split_at(end);
    // A spreadsheet fills a cell with this sign if its number does not fit.
    let is_overflow = first.len() > 2 && first.bytes().all(|byte| byte == b'#') && rest.starts_with(SEPARATORS);
    !is_spreadsheet_error(first) && !is_overflow
}
