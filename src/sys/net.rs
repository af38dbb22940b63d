//! Noticing that a connection's other machine is gone.

use std::io;
use std::net::TcpStream;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

/// How many probes go unanswered before a connection fails. Not every Windows lets its ten be changed.
const PROBES: u32 = if cfg!(windows) { 10 } else { 4 };

/// Has the connection fail once its peer has been silent for about this long.
pub fn limit_silence(stream: &TcpStream, silence: Duration) -> io::Result<()> {
    // The probes start after a third of the silence, and fill the rest.
    let third = (silence / 3).clamp(Duration::from_secs(2), Duration::from_secs(7200));
    let interval = (2 * third / PROBES).max(Duration::from_secs(1));
    let probes = TcpKeepalive::new().with_time(third).with_interval(interval);
    #[cfg(unix)]
    let probes = probes.with_retries(PROBES);
    SockRef::from(stream).set_tcp_keepalive(&probes)
}
