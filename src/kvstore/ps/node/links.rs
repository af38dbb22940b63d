//! The threads that write to and read from a node's connections.

use std::io::{BufReader, BufWriter, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use mxide_tensor::{Error, Result, error, lock};

use super::{GRACE, Node, State, spawn};
use crate::ps::address;
use crate::ps::message::{Incoming, Outgoing};

impl Node {
    pub(super) fn link<'a>(self: &Arc<Self>, state: &'a mut State, to: i32) -> Option<&'a Sender<Outgoing>> {
        if !state.links.contains_key(&to) && !state.is_closed {
            let (node, member, id, (sender, queue)) =
                (self.clone(), state.members.get(&to)?.clone(), state.id, channel());
            let source = self.listening.ip();
            let deliver = move || -> Result<()> {
                let mut stream = BufWriter::new(address::connect(source, &member, id, GRACE)?);
                while let Ok(first) = queue.recv() {
                    std::iter::once(first)
                        .chain(queue.try_iter())
                        .try_for_each(|next: Outgoing| next.write(&mut stream))?;
                    stream.flush()?;
                }
                Ok(())
            };
            let thread = spawn(move || deliver().unwrap_or_else(|cause| node.lose(to, &cause))).ok()?;
            state.links.insert(to, (sender, thread));
        }
        state.links.get(&to).map(|link| &link.0)
    }

    pub(super) fn accept(self: &Arc<Self>, listener: &TcpListener) {
        for stream in listener.incoming().take_while(|_| !lock(&self.state).is_closed) {
            let node = self.clone();
            if stream.map_err(Error::from).and_then(|stream| spawn(move || node.listen_to(&stream))).is_err() {
                std::thread::sleep(Duration::from_millis(100));
            }
        }
    }

    fn listen_to(self: &Arc<Self>, stream: &TcpStream) {
        let Ok(sender) = address::greet(stream, "ROUTER", None) else { return };
        let Ok(source) = stream.peer_addr().map(|address| address.ip().to_canonical()) else { return };
        let report = |cause: &Error| eprintln!("mxide: a connection to {} is closed: {cause}", self.listening);
        // The end of a connection that is refused says nothing of the member that it named.
        if let Some(Err(cause)) = sender.map(|id| self.recognise(id, source)) {
            return report(&cause);
        }
        let mut stream = BufReader::new(stream);
        let cause = loop {
            if !std::io::BufRead::fill_buf(&mut stream).is_ok_and(|bytes| !bytes.is_empty()) {
                break error!("its connection ended");
            }
            if let Err(cause) =
                Incoming::read(&mut stream, sender.is_some()).and_then(|next| self.receive(sender, source, next))
            {
                report(&cause);
                break cause;
            }
        };
        sender.inspect(|&sender| self.lose(sender, &cause));
    }

    /// Takes the end of a connection on which nothing comes as the loss of its peer.
    pub(super) fn watch(self: &Arc<Self>, peer: i32, mut stream: TcpStream) -> Result<()> {
        let node = self.clone();
        let watch = move || {
            let _ = stream.read_exact(&mut [0]);
            node.lose(peer, &error!("its connection ended"));
        };
        spawn(watch).map(drop)
    }
}
