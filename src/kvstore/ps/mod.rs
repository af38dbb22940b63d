//! A worker, a server or a scheduler on the wire format of ps-lite, MXNet's parameter server.

mod address;
mod layout;
mod message;
mod node;
mod server;
mod worker;
mod zmtp;

pub use message::{Command, read_stream};
pub use node::Node;
pub use server::serve;
pub use worker::{Remote, Worker};
