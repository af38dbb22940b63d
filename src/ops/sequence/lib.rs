//! Recurrent layers and operators on sequences.

mod ctc;
mod lengths;
mod padded;
mod rnn;

use mxide_graph::OpDef;

pub fn operators() -> Vec<OpDef> {
    [ctc::CtcLoss::def(), rnn::Rnn::def()].into_iter().chain(padded::operators()).collect()
}
