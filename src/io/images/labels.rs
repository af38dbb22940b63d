//! What an image record holds, and the list file that may replace its labels.

use std::collections::HashMap;

use mxide_graph::prelude::*;

use crate::text::Lines;

/// A count of labels, a single label, and an id of two 64-bit words.
const HEADER_LEN: usize = 24;

params! {
    pub struct Labelling {
        /// A list file whose labels replace those in the records.
        path_imglist: String = String::new(),
        /// The number of values in a label. For detection, -1 allows any.
        label_width: i32 = 1,
    }
}

pub struct Contents<'a> {
    pub id: u64,
    pub label: Vec<f32>,
    pub image: &'a [u8],
}

pub struct Labels {
    settings: Labelling,
    listed: Option<HashMap<u64, Vec<f32>>>,
}

impl Labels {
    pub fn new(settings: Labelling) -> Result<Self> {
        let mut labels = Self { settings, listed: None };
        if !labels.settings.path_imglist.is_empty() {
            let mut listed = HashMap::new();
            Lines::for_each(&labels.settings.path_imglist, |line| {
                let is_title =
                    listed.is_empty() && line.starts_with(|first: char| first.is_alphabetic() || first == '#');
                if !is_title {
                    let (id, label) = listed_label(line, labels.width())?;
                    listed.try_reserve(1)?;
                    listed.insert(id, label);
                }
                Ok(())
            })?;
            labels.listed = Some(listed);
        }
        Ok(labels)
    }

    /// The width that every label must have, if any.
    pub fn width(&self) -> Option<usize> {
        usize::try_from(self.settings.label_width).ok().filter(|&width| width > 0)
    }

    pub fn widest_listed(&self) -> Option<usize> {
        self.listed.as_ref()?.values().map(Vec::len).max()
    }

    pub fn unpack<'a>(&self, record: &'a [u8]) -> Result<Contents<'a>> {
        let no_image = || error!("its {} bytes are too few for an image record's header and labels", record.len());
        let (header, rest) = record.split_first_chunk::<HEADER_LEN>().ok_or_else(no_image)?;
        let (count, id) = (u32::from_le_bytes(header.as_chunks().0[0]), u64::from_le_bytes(header.as_chunks().0[1]));
        let (packed, image) = rest.split_at_checked(count as usize * 4).ok_or_else(no_image)?;
        let packed = if count == 0 { &header[4..8] } else { packed };
        let label = match &self.listed {
            Some(listed) => fallible::to_vec(
                listed.get(&id).ok_or_else(|| error!("{} lacks id {id}", self.settings.path_imglist))?,
            )?,
            None => packed.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).try_vec()?,
        };
        let (found, wanted) = (label.len(), self.width().unwrap_or(label.len()));
        ensure!(found == wanted, "its label has {found} values, but label_width is {wanted}");
        Ok(Contents { id, label, image })
    }
}

/// A line is an id, labels and a path, which may hold spaces if the fields have tabs between.
fn listed_label(line: &str, width: Option<usize>) -> Result<(u64, Vec<f32>)> {
    let by_tabs = width.is_none() && line.contains('\t');
    let fields =
        if by_tabs { line.split('\t').map(str::trim).try_vec()? } else { line.split_whitespace().try_vec()? };
    // A table of floats prints its ids with a fraction.
    let id = fields[0].parse().or_else(|_| fields[0].parse::<f64>().map(|id| id as u64));
    let id = id.map_err(|_| error!("the id \"{:.40}\" is not a number", fields[0]))?;
    let width = width.unwrap_or(fields.len().saturating_sub(2).max(1));
    let values = fields.get(1..=width).ok_or_else(|| error!("the line has fewer than {width} labels"))?;
    let number = |field: &&str| field.parse().map_err(|_| error!("the label \"{field:.40}\" is not a number"));
    Ok((id, values.iter().map(number).try_values()?))
}
