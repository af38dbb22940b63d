//! Nodes' ids and addresses, and the sockets between them.

use std::fmt;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::time::{Duration, Instant};

use mxide_tensor::{Error, Result, ensure, error};
use socket2::{Domain, Socket, Type};

use super::message::{Member, UNSET};
use super::zmtp;
use crate::settings::{self, Role};

/// A group is a sum of these three. The first is also the scheduler's id.
pub const SCHEDULER: i32 = 1;
pub const SERVERS: i32 = 2;
pub const WORKERS: i32 = 4;
pub const EVERYONE: i32 = 7;
const FIRST_ID: i32 = 8;

/// How long a machine may be silent before it counts as lost.
pub const SILENCE: Duration = Duration::from_secs(30);

pub fn id(role: Role, rank: usize) -> i32 {
    FIRST_ID + 2 * rank as i32 + role as i32
}

pub fn rank(id: i32) -> usize {
    (id.max(FIRST_ID) - FIRST_ID) as usize / 2
}

/// Whether a node is in a group, or is the node that the number names.
pub fn is_in(id: i32, group: i32) -> bool {
    let own = if id == SCHEDULER { SCHEDULER } else { [SERVERS, WORKERS][id as usize % 2] };
    if group < FIRST_ID { group & own != 0 } else { id == group }
}

pub fn id_of(identity: &[u8]) -> Option<i32> {
    str::from_utf8(identity.strip_prefix(b"ps")?).ok()?.parse().ok().filter(|&id| id == SCHEDULER || id >= FIRST_ID)
}

pub struct Named<'a>(pub &'a Member);

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Member { id, host, port, .. } = self.0;
        match *id {
            SCHEDULER => write!(f, "the scheduler at {host}:{port}"),
            id => write!(f, "{} {} at {host}:{port}", if is_in(id, WORKERS) { "worker" } else { "server" }, rank(id)),
        }
    }
}

pub fn scheduler() -> Result<Member> {
    let host = local_host()?.map_or_else(|| settings::required("DMLC_PS_ROOT_URI"), Ok)?;
    let port = settings::required::<u16>("DMLC_PS_ROOT_PORT")?;
    Ok(Member { role: Role::Scheduler as i32, id: SCHEDULER, host, port: port.into() })
}

/// The address of every node, in a cluster that is asked to stay on one machine.
fn local_host() -> Result<Option<String>> {
    Ok(settings::is_on("DMLC_LOCAL")?.then(|| "127.0.0.1".into()))
}

pub fn all_of(member: &Member) -> Result<Vec<SocketAddr>> {
    let port = u16::try_from(member.port).map_err(|_| error!("{} is no port", member.port))?;
    Ok((member.host.as_str(), port).to_socket_addrs()?.collect())
}

/// MXNet's nodes listen on IPv4 alone.
fn resolve(member: &Member) -> Result<SocketAddr> {
    let first = all_of(member)?.into_iter().min_by_key(SocketAddr::is_ipv6);
    first.ok_or_else(|| error!("{} has no address", member.host))
}

/// The address of the interface of that name, or else of the first whose name starts so, as `eth` does `eth0`.
fn of_interface(prefix: &str) -> Result<String> {
    let mut interfaces = if_addrs::get_if_addrs()?;
    interfaces.retain(|interface| interface.name.starts_with(prefix) && interface.ip().is_ipv4());
    let best = interfaces.iter().min_by_key(|interface| interface.name != prefix);
    let best = best.ok_or_else(|| error!("no interface whose name starts with {prefix} has an IPv4 address"))?;
    Ok(best.ip().to_string())
}

fn chosen_host() -> Result<Option<String>> {
    match local_host()?.or_else(|| settings::text("DMLC_NODE_HOST")) {
        Some(host) => Ok(Some(host)),
        None => settings::text("DMLC_INTERFACE").as_deref().map(of_interface).transpose(),
    }
}

/// The address from which this machine reaches another. Nothing is sent.
fn route_to(target: SocketAddr) -> Result<IpAddr> {
    let socket = UdpSocket::bind(if target.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.connect(target)?;
    Ok(socket.local_addr()?.ip())
}

/// Listens on one address, and says how others find it.
pub fn listen(role: Role, scheduler: &Member) -> Result<(TcpListener, Member)> {
    let bind = |host: &str, port: u16| {
        let listener =
            TcpListener::bind(resolve(&Member { host: host.into(), port: port.into(), ..Member::default() })?);
        listener.map_err(|error| Error::from(error).within(format_args!("cannot listen on {host}:{port}")))
    };
    if role == Role::Scheduler {
        let host = if settings::is_on("DMLC_USE_KUBERNETES")? { "0.0.0.0" } else { &scheduler.host };
        let port = scheduler.port as u16;
        // Behind NAT, the address that the others use is none of this machine's.
        let listener = bind(host, port).or_else(|error| match chosen_host()? {
            Some(own) if TcpListener::bind((host, 0)).is_err() => bind(&own, port),
            _ => Err(error),
        })?;
        return Ok((listener, scheduler.clone()));
    }
    let host = chosen_host()?.map_or_else(|| route_to(resolve(scheduler)?).map(|ip| ip.to_string()), Ok)?;
    let listener = bind(&host, settings::optional("PORT")?.unwrap_or(0)).or_else(|_| bind(&host, 0))?;
    let port = listener.local_addr()?.port().into();
    Ok((listener, Member { role: role as i32, id: UNSET, host, port }))
}

/// Exchanges greetings, and returns the peer's id if it has one.
pub fn greet(mut stream: &TcpStream, socket_type: &str, own_id: Option<i32>) -> Result<Option<i32>> {
    stream.set_nodelay(true)?;
    mxide_sys::net::limit_silence(stream, settings::peer_timeout(SILENCE)?)?;
    stream.set_read_timeout(Some(SILENCE))?;
    zmtp::write_greeting(&mut stream, socket_type, &own_id.map(|id| format!("ps{id}")).unwrap_or_default())?;
    let identity = zmtp::read_greeting(&mut stream)?;
    stream.set_read_timeout(None)?;
    Ok(id_of(&identity))
}

/// Connects from the address at which this node listens, since peers believe no other.
fn connect_once(source: IpAddr, target: SocketAddr) -> Result<TcpStream> {
    let socket = Socket::new(Domain::for_address(target), Type::STREAM, None)?;
    if source.is_ipv4() == target.is_ipv4() {
        socket.bind(&SocketAddr::new(source, 0).into())?;
    }
    socket.connect_timeout(&target.into(), SILENCE)?;
    // With nobody listening yet, a socket on loopback may happen to get the target's port and reach itself.
    ensure!(socket.local_addr()?.as_socket() != Some(target), "nothing listens there");
    Ok(socket.into())
}

/// Tries again and again for as long as `patience`, since a peer may not have started yet.
pub fn connect(source: IpAddr, member: &Member, own_id: Option<i32>, patience: Duration) -> Result<TcpStream> {
    let start = Instant::now();
    loop {
        match resolve(member).and_then(|address| connect_once(source, address)) {
            Ok(stream) => return greet(&stream, "DEALER", own_id).map(|_| stream),
            Err(error) => ensure!(start.elapsed() < patience, "cannot connect: {error}"),
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}
