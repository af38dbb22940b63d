//! Reads Einstein's notation.

use mxide_graph::prelude::*;

use crate::contraction::Contraction;

/// A letter's label is its code. The axes that an ellipsis stands for count down to this one.
const LAST_UNNAMED: usize = 128;

/// The letters before and after an ellipsis; without one, all are before.
struct Term<'a>(&'a str, Option<&'a str>);

impl<'a> Term<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let term = text.split_once("...").map_or(Self(text, None), |(before, after)| Self(before, Some(after)));
        let stray = term.letters().find(|letter| !letter.is_ascii_alphabetic());
        match stray {
            Some(other) => bail!("{other:?} in {text:?} is neither a letter nor part of its one ellipsis"),
            None => Ok(term),
        }
    }

    fn letters(&self) -> impl Iterator<Item = char> {
        self.0.chars().chain(self.1.unwrap_or_default().chars())
    }

    fn labels(&self, unnamed: usize) -> Vec<usize> {
        let (before, after) = (self.0.bytes().map(usize::from), self.1.unwrap_or_default().bytes().map(usize::from));
        before.chain((LAST_UNNAMED..LAST_UNNAMED + unnamed).rev()).chain(after).collect()
    }
}

/// The contraction that subscripts such as `ij,jk->ik` mean for inputs of these shapes.
pub fn parse(subscripts: &str, shapes: &[Shape]) -> Result<Contraction> {
    let text = subscripts.replace(' ', "");
    let (terms, output) = text.split_once("->").map_or((&text[..], None), |(terms, output)| (terms, Some(output)));
    let count = terms.split(',').count();
    ensure!(count == shapes.len(), "{subscripts:?} has {count} terms, but there are {} inputs", shapes.len());
    let (mut inputs, mut most_unnamed) = (Vec::new(), 0);
    for (text, shape) in terms.split(',').zip(shapes) {
        let term = Term::parse(text)?;
        let unnamed = shape.len().checked_sub(term.letters().count()).filter(|&rest| rest == 0 || term.1.is_some());
        let unnamed = unnamed.ok_or_else(|| error!("the term {text:?} does not fit shape {shape}"))?;
        let labels = term.labels(unnamed);
        let differ = |(a, b): (usize, usize)| labels[a] == labels[b] && shape[a] != shape[b];
        let has_diagonals = !(0..labels.len()).any(|a| (0..a).any(|b| differ((a, b))));
        ensure!(has_diagonals || !shape.is_known(), "the term {text:?} repeats a letter for unequal axes of {shape}");
        most_unnamed = most_unnamed.max(unnamed);
        inputs.push(labels);
    }
    let uses = |label: usize| inputs.iter().flatten().filter(|&&used| used == label).count();
    let output = match output {
        Some(text) => {
            let term = Term::parse(text)?;
            let labels = term.labels(if term.1.is_some() { most_unnamed } else { 0 });
            for (at, &label) in labels.iter().enumerate() {
                let is_valid = uses(label) > 0 && !labels[..at].contains(&label);
                ensure!(is_valid, "{:?} in the output {text:?} is repeated, or is in no input", label as u8 as char);
            }
            labels
        }
        None => {
            let single = (usize::from(b'A')..=usize::from(b'z')).filter(|&label| uses(label) == 1);
            Term("", None).labels(most_unnamed).into_iter().chain(single).collect()
        }
    };
    Ok(Contraction { inputs, output, strict: Vec::new() })
}
