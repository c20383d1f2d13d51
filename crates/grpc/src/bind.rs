//! The listening sockets of one port.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};

use nereid_status::{Error, Result};
use tokio::net::{TcpListener, TcpSocket};

use crate::Options;

const BACKLOG: u32 = 4096;

/// With port 0, how many ephemeral ports are tried to find one that is also free on the second address.
const PORT_ATTEMPTS: usize = 8;

/// Opens the listening sockets, and returns them with the first one's address. Call it inside the tokio runtime.
pub(crate) fn bind(options: &Options) -> Result<(Vec<TcpListener>, SocketAddr)> {
    let mut attempts = if options.port == 0 { PORT_ATTEMPTS } else { 1 };
    loop {
        let (first, address) = listen(&options.host, options.port, options.reuse_port)
            .map_err(|error| explain(&options.host, options.port, &error))?;
        let Some(host) = &options.optional_host else { return Ok((vec![first], address)) };
        attempts -= 1;
        match listen(host, address.port(), options.reuse_port) {
            Ok((second, _)) => return Ok((vec![first, second], address)),
            Err(error) if error.kind() != ErrorKind::AddrInUse => return Ok((vec![first], address)),
            // This is an error, since clients of `localhost` could reach the other program on that address.
            Err(error) if attempts == 0 => return Err(explain(host, address.port(), &error)),
            Err(_) => {}
        }
    }
}

fn listen(host: &str, port: u16, reuse_port: bool) -> io::Result<(TcpListener, SocketAddr)> {
    let address = (host, port).to_socket_addrs()?.next().ok_or(ErrorKind::AddrNotAvailable)?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_reuseport(reuse_port)?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(BACKLOG)?, address))
}

fn explain(host: &str, port: u16, error: &io::Error) -> Error {
    let why = match error.kind() {
        ErrorKind::AddrInUse => "the port is in use; stop what holds it, or choose another".into(),
        _ => error.to_string(),
    };
    let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
    Error::unavailable(format!("cannot listen for gRPC on {host}:{port}: {why}"))
}
