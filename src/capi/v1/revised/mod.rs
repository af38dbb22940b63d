//! The functions whose prototypes have changed since 2017, by header.

mod mx;
mod nnvm;
