//! What a single-shot detector should predict at each anchor.

use mxide_graph::prelude::*;

use crate::boxes::{Corners, anchor_count, combined, offsets, overlap};
use crate::step::{Step, WithoutGradient, exactly, fits, quads};
use crate::suppression::rank;

/// Below this, an object does not claim even its best anchor.
const LEAST_OVERLAP: f64 = 1e-6;

params! {
    struct Target {
        /// An anchor that overlaps an object by more than this is matched to it.
        overlap_threshold: f32 = 0.5,
        /// The class of the anchors that are neither matched nor background.
        ignore_label: f32 = -1.0,
        /// How many background anchors to take for each matched one, hardest first; all unless it is positive.
        negative_mining_ratio: f32 = -1.0,
        /// Only anchors that overlap every object by less than this are mined.
        negative_mining_thresh: f32 = 0.5,
        /// The fewest anchors to mine in an image that has objects.
        minimum_negative_samples: i32 = 0,
        /// What the four offsets are divided by.
        variances: Tuple<f32> = Tuple(vec![0.1, 0.1, 0.2, 0.2]),
    }
}

struct Object<T> {
    class: T,
    corners: Corners<T>,
}

/// The labels before the first of class -1.
fn objects<T: Float>(labels: &[T], width: usize) -> Result<Vec<Object<T>>> {
    let object = |label: &[T]| Object { class: label[0], corners: [label[1], label[2], label[3], label[4]] };
    labels.chunks(width).take_while(|label| label[0] != -T::ONE).map(object).try_vec()
}

/// The first of the greatest values, and its index.
fn best<T: Float>(values: impl Iterator<Item = (T, usize)>) -> Option<(T, usize)> {
    values.reduce(|best, next| if next.0 > best.0 { next } else { best })
}

/// Gives each object an anchor of its own, starting from the pair that overlaps most.
fn claim_anchors<T: Float>(objects: &[Object<T>], anchors: &[Corners<T>]) -> Result<Vec<Option<usize>>> {
    let mut owners = fallible::filled(None, anchors.len())?;
    let best_free = |object: usize, owners: &[Option<usize>]| {
        let free = anchors.iter().zip(owners).enumerate().filter(|(_, (_, owner))| owner.is_none());
        let found = best(free.map(|(index, (&anchor, _))| (overlap(anchor, objects[object].corners), index)));
        found.filter(|&(most, _)| most > T::of_f64(LEAST_OVERLAP))
    };
    let mut wishes = (0..objects.len()).map(|object| best_free(object, &owners)).try_vec()?;
    while let Some((_, object)) = best(wishes.iter().zip(0..).filter_map(|(wish, object)| Some(((*wish)?.0, object)))) {
        let Some((_, anchor)) = wishes[object] else { break };
        // A wish that has become stale can only get worse, so it is renewed when it comes up.
        wishes[object] = if owners[anchor].is_some() { best_free(object, &owners) } else { None };
        owners[anchor].get_or_insert(object);
    }
    Ok(owners)
}

/// The softmax of an anchor's scores, at class 0.
fn background_probability<T: Float>(scores: impl Iterator<Item = T> + Clone) -> T {
    let most = scores.clone().fold(T::LOWEST, T::max);
    let mut shares = scores.map(|score| (score - most).exp());
    let first = shares.next().unwrap_or(T::ONE);
    first / shares.fold(first, |sum, share| sum + share)
}

impl Target {
    /// Sets one image's offsets, masks and classes.
    fn assign<T: Float>(
        &self,
        objects: &[Object<T>],
        anchors: &[Corners<T>],
        scores: &[T],
        [shifts, masks, classes]: [&mut [T]; 3],
    ) -> Result<()> {
        let variances = exactly("variances", &self.variances)?;
        shifts.fill(T::ZERO);
        masks.fill(T::ZERO);
        classes.fill(self.ignore_label.cast());
        let is_mined = self.negative_mining_ratio > 0.0;
        let mut matched = 0;
        let mut background = Vec::new();
        for (index, (&anchor, owner)) in anchors.iter().zip(claim_anchors(objects, anchors)?).enumerate() {
            let overlaps = objects.iter().map(|object| overlap(anchor, object.corners));
            let Some((most, nearest)) = best(overlaps.zip(0..)) else { return Ok(()) };
            let is_near = self.overlap_threshold > 0.0 && most > self.overlap_threshold.cast();
            if let Some(object) = owner.or(is_near.then_some(nearest)).map(|object| &objects[object]) {
                shifts.as_chunks_mut().0[index] = combined(offsets(anchor, object.corners), variances, |a, b| a / b);
                masks.as_chunks_mut().0[index] = [T::ONE; 4];
                classes[index] = object.class + T::ONE;
                matched += 1;
            } else if !is_mined || most < self.negative_mining_thresh.cast() {
                background.try_push(index)?;
            }
        }
        if is_mined {
            let count = ((matched as f32 * self.negative_mining_ratio) as usize)
                .max(self.minimum_negative_samples.max(0) as usize);
            let hardness = |index| -background_probability(scores.iter().skip(index).step_by(anchors.len()).copied());
            background = rank(background.into_iter().map(|index| (hardness(index), index)), count)?;
        }
        background.into_iter().for_each(|index| classes[index] = T::ZERO);
        Ok(())
    }
}

impl Step for Target {
    const OUTPUTS: &[&str] = &["loc_target", "loc_mask", "cls_target"];

    fn shapes(&self, inputs: &[Shape]) -> Result<Vec<Shape>> {
        let (anchors, labels, scores) = (anchor_count(&inputs[0])?, &inputs[1], &inputs[2]);
        let [batch, _, (5..)] = labels[..] else {
            bail!("label must have shape (batch, objects, 5 or more), not {labels}")
        };
        let is_mined = self.negative_mining_ratio > 0.0;
        let has_every_image = !is_mined || batch == UNKNOWN || scores.first() >= Some(&batch);
        ensure!(
            fits(scores, [UNKNOWN, UNKNOWN, anchors]) && has_every_image,
            "cls_pred must have shape ({batch}, classes, {anchors}), not {scores}"
        );
        let threshold = self.negative_mining_thresh;
        ensure!(!is_mined || threshold > 0.0, "negative_mining_thresh must be positive, not {threshold}");
        Ok([4, 4, 1].map(|each| [batch, anchors.saturating_mul(each)].into()).into())
    }

    fn run<T: Float>(&self, inputs: &[Tensor], outputs: &mut [TensorMut]) -> Result<()> {
        let ([shifts, masks, classes], &[_, labels, scores]) = (outputs, inputs) else { unreachable!() };
        let anchors = quads::<T>(&inputs[0]);
        let (label_len, score_len) = (labels.shape.size_of(1..), scores.shape.size_of(1..));
        let pairs = shifts.data().chunks_mut(4 * anchors.len()).zip(masks.data().chunks_mut(4 * anchors.len()));
        let images = pairs.zip(classes.data().chunks_mut(anchors.len())).enumerate();
        parallel::try_for_each(images, |(image, ((shifts, masks), classes))| {
            let objects = objects(&labels.data()[image * label_len..][..label_len], labels.shape[2])?;
            let scores = scores.data().get(image * score_len..(image + 1) * score_len).unwrap_or_default();
            self.assign(&objects, anchors, scores, [shifts, masks, classes])
        })
    }
}

pub fn operator() -> OpDef {
    let summary = "Matches anchors to labels (class, left, top, right, bottom), and gives offsets, masks and classes.";
    let inputs = &["anchor", "label", "cls_pred"];
    OpDef::new("_contrib_MultiBoxTarget _npx_multibox_target", summary, inputs, WithoutGradient::<Target>)
}
