//! Opens a port.

use std::io;
use std::net::Ipv6Addr;

use tokio::net::{TcpListener, TcpSocket};

/// Connections that may wait to be accepted.
const BACKLOG: u32 = 1024;

/// An empty `host` is every address, of both families where there are two.
pub async fn bind(host: &str, port: u16) -> io::Result<TcpListener> {
    let bound = match host.trim_matches(['[', ']']) {
        "" => match bind_both_families(port) {
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                TcpListener::bind(("0.0.0.0", port)).await
            }
            other => other,
        },
        host => TcpListener::bind((host, port)).await,
    };
    bound.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot listen on {host}:{port}: {error}"))
    })
}

/// A node's `bindv6only` setting would otherwise leave IPv4 out.
fn bind_both_families(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v6()?;
    socket2::SockRef::from(&socket).set_only_v6(false)?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
    socket.listen(BACKLOG)
}
