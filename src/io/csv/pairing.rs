//! Sees to it that lines which are skipped in one file do not pair the later samples with the wrong labels.

use mxide_graph::prelude::*;

/// How many gaps a message names.
const MOST_NAMED: usize = 5;

/// What a table has read so far.
#[derive(Default)]
pub struct Tally {
    pub rows: usize,
    pub headers: usize,
    /// The lines below the headers that could have been rows: blank ones, comments and rows of empty cells.
    pub gaps: usize,
    /// Whether a gap was a row of empty cells, which is how programs write a sample whose values are all missing.
    pub has_empty_row: bool,
    /// Where the first of the skipped lines are.
    places: Vec<String>,
}

impl Tally {
    pub fn name(&mut self, place: impl FnOnce() -> String) {
        if self.places.len() < MOST_NAMED {
            self.places.push(place());
        }
    }

    pub fn has_skipped(&self) -> bool {
        self.headers + self.gaps > 0
    }
}

/// What to add to an error about the rows of two tables.
pub fn skipped_lines(data: &Tally, labels: &Tally) -> String {
    let places = [&data.places[..], &labels.places].concat();
    if places.is_empty() { String::new() } else { format!("; these lines were skipped: {}", places.join("; ")) }
}

/// Judges whole tables. `have_drifted` says that some sample and its label came after different numbers of gaps.
pub fn check(data: &Tally, labels: &Tally, have_drifted: bool) -> Result<()> {
    let has_empty_row = data.has_empty_row || labels.has_empty_row;
    let are_in_step = match labels.rows.checked_sub(data.rows) {
        None => false,
        // Equally long files whose gaps are at different places have each lost another sample.
        Some(0) => !(have_drifted && has_empty_row && data.gaps == labels.gaps),
        // MXNet ignores surplus labels. That is safe unless they may be those of the lines that were skipped.
        Some(surplus) => {
            let unmatched = (data.gaps + data.headers).saturating_sub(labels.gaps + labels.headers);
            surplus > unmatched.max(data.gaps.saturating_sub(labels.gaps)) && !(have_drifted && has_empty_row)
        }
    };
    ensure!(
        are_in_step,
        "{} rows of data and {} of labels do not line up{}",
        data.rows,
        labels.rows,
        skipped_lines(data, labels)
    );
    Ok(())
}
