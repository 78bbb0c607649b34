//! The socket to one guest's NIC: a stream of frames, each after its big-endian 32-bit length.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

/// How far a guest may fall behind before it loses frames.
const BACKLOG_BYTES: usize = 4 << 20;

pub(super) struct Port {
    /// Shared with the switch's thread, which polls it without holding the lock.
    pub socket: Arc<UnixStream>,
    received: Vec<u8>,
    backlog: VecDeque<u8>,
}

impl Port {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { socket: Arc::new(socket), received: Vec::new(), backlog: VecDeque::new() })
    }

    /// The whole frames that one read brings. Fails once the guest is gone.
    pub fn receive(&mut self, scratch: &mut [u8]) -> io::Result<Vec<Vec<u8>>> {
        match (&*self.socket).read(scratch) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(length) => self.received.extend(&scratch[..length]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        let mut frames = Vec::new();
        let mut rest = &self.received[..];
        while let Some((frame, after)) = split_frame(rest) {
            frames.push(frame.to_vec());
            rest = after;
        }
        self.received.drain(..self.received.len() - rest.len());
        Ok(frames)
    }

    /// Queues a frame, and says whether there was room.
    pub fn enqueue(&mut self, frame: &[u8]) -> bool {
        let fits = self.backlog.len() + frame.len() <= BACKLOG_BYTES;
        if fits {
            self.backlog.extend((frame.len() as u32).to_be_bytes());
            self.backlog.extend(frame);
        }
        fits
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Writes what the socket takes. A dead guest is left for `receive` to find.
    pub fn flush(&mut self) {
        while self.has_backlog() {
            let Ok(written) = (&*self.socket).write(self.backlog.as_slices().0) else { return };
            self.backlog.drain(..written);
        }
    }
}

fn split_frame(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*length) as usize)
}
