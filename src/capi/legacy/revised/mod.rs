//! The functions whose prototypes have changed since, by header, as they were in 2017.

mod mx;
mod nnvm;
