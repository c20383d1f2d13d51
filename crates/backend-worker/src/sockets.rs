//! The sockets between the server and a worker, laid out so that a batch wakes one thread on each side.

use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use crate::channel::{FrameReader, send_socket};

/// One side's ends of a worker's sockets. Commands and results have a socket each, since on Linux a thread that waits
/// to read from a socket is also woken whenever its peer reads from it.
pub(crate) struct WorkerSockets {
    /// Carries every message that the other two do not, in both directions. A thread on each side always reads it.
    /// It is the worker's stdin, on which the other two arrive first.
    pub(crate) events: Arc<UnixStream>,
    /// Carries what the model's thread runs, batches included. That thread reads it when it is free.
    pub(crate) commands: Arc<UnixStream>,
    /// Carries each batch's result to the server's thread that sent the batch.
    pub(crate) results: Arc<UnixStream>,
}

impl WorkerSockets {
    /// Returns the server's ends, and the worker's in the order of the fields.
    pub(crate) fn create() -> io::Result<(Self, [UnixStream; 3])> {
        let (events, far_events) = UnixStream::pair()?;
        let (commands, far_commands) = UnixStream::pair()?;
        let (results, far_results) = UnixStream::pair()?;
        send_socket(&events, &far_commands)?;
        send_socket(&events, &far_results)?;
        let near = Self { events: events.into(), commands: commands.into(), results: results.into() };
        Ok((near, [far_events, far_commands, far_results]))
    }

    /// Returns a worker's ends, and the reader of its events, which may already hold some.
    pub(crate) fn accept(events: UnixStream) -> io::Result<(Self, FrameReader<Arc<UnixStream>>)> {
        let events = Arc::new(events);
        let mut reader = FrameReader::new(Arc::clone(&events));
        let commands = reader.receive_socket()?.into();
        let results = reader.receive_socket()?.into();
        Ok((Self { events, commands, results }, reader))
    }

    /// Wakes every thread that waits on one of the sockets. What has already arrived can still be read.
    pub(crate) fn shut_down(&self) {
        for socket in [&self.events, &self.commands, &self.results] {
            drop(socket.shutdown(Shutdown::Both));
        }
    }
}
