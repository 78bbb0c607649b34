//! One end of a connection: buffered frames, with a descriptor now and then.

use std::io::{self, BufRead, IoSlice, IoSliceMut, Read, Write};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::socket::{recvmsg, sendmsg, ControlMessage, ControlMessageOwned, MsgFlags};
use zerocopy::{FromZeros, IntoBytes};

use crate::Header;

const BUFFER_BYTES: usize = 64 << 10;
/// Linux's `SCM_MAX_FD`. With room for fewer, a surplus would be opened and never closed.
const MAX_DESCRIPTORS: usize = 253;

/// Clears a buffer that may have held keys, at a speed that suits messages too.
pub fn wipe(buffer: &mut [u8]) {
    buffer.fill(0);
    std::hint::black_box(buffer);
}

/// One end of a connection. A signal never cuts a frame short, and `SIGPIPE` is never raised.
///
/// Keys pass through it, so its buffers keep nothing that has been sent or read. Those of the
/// standard library cannot be wiped.
pub struct Stream {
    input: Reader,
    output: Output,
    queued: Vec<u8>,
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_tuple("Stream").field(&self.output.socket).finish()
    }
}

impl Stream {
    /// Takes over a connected socket. Its read timeout is honoured.
    pub fn new(socket: Arc<UnixStream>) -> Self {
        let input = Input {
            socket: socket.clone(),
            control: nix::cmsg_space!([RawFd; MAX_DESCRIPTORS]),
            descriptor: None,
            interrupted: false,
        };
        Self {
            input: Reader { source: input, buffer: vec![0; BUFFER_BYTES], unread: 0..0 },
            output: Output { socket, descriptor: None },
            queued: Vec::with_capacity(BUFFER_BYTES),
        }
    }

    /// Queues a frame whose bytes are those of all `parts`.
    pub fn queue(&mut self, kind: u32, value: u32, parts: &[&[u8]]) -> io::Result<()> {
        let length = parts.iter().map(|part| part.len()).sum::<usize>();
        let header = Header { kind, value, length: length.try_into().or(Err(Errno::EMSGSIZE))? };
        self.queue_bytes(header.as_bytes())?;
        parts.iter().try_for_each(|part| self.queue_bytes(part))
    }

    /// Queues bytes with no header.
    pub fn queue_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.queued.len() + bytes.len() > BUFFER_BYTES {
            self.flush(None)?;
        }
        if bytes.len() >= BUFFER_BYTES {
            return self.output.write_all(bytes);
        }
        self.queued.extend_from_slice(bytes);
        Ok(())
    }

    /// Sends what is queued, and `descriptor` with it.
    pub fn flush(&mut self, descriptor: Option<BorrowedFd>) -> io::Result<()> {
        self.output.descriptor = descriptor.map(|it| it.as_raw_fd());
        let outcome = self.output.write_all(&self.queued);
        self.output.descriptor = None;
        wipe(&mut self.queued);
        self.queued.clear();
        outcome
    }

    /// Reads the header of the next frame.
    pub fn header(&mut self) -> io::Result<Header> {
        let mut header = Header::new_zeroed();
        self.input.read_exact(header.as_mut_bytes()).map(|()| header)
    }

    /// The bytes that follow a header.
    pub fn input(&mut self) -> &mut impl BufRead {
        &mut self.input
    }

    /// The last descriptor that came, unless it has been taken.
    pub fn take_descriptor(&mut self) -> Option<OwnedFd> {
        self.input.source.descriptor.take()
    }

    /// Whether a signal has interrupted a read since the last call.
    pub fn take_interruption(&mut self) -> bool {
        std::mem::take(&mut self.input.source.interrupted)
    }
}

struct Reader {
    source: Input,
    buffer: Vec<u8>,
    unread: Range<usize>,
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() && buffer.len() >= BUFFER_BYTES {
            return self.source.read(buffer);
        }
        self.fill_buf()?.read(buffer).inspect(|&length| self.consume(length))
    }
}

impl BufRead for Reader {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread.is_empty() {
            self.unread = 0..self.source.read(&mut self.buffer)?;
        }
        Ok(&self.buffer[self.unread.clone()])
    }

    fn consume(&mut self, length: usize) {
        wipe(&mut self.buffer[self.unread.clone()][..length]);
        self.unread.start += length;
    }
}

struct Input {
    socket: Arc<UnixStream>,
    control: Vec<u8>,
    descriptor: Option<OwnedFd>,
    interrupted: bool,
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (socket, flags) = (self.socket.as_raw_fd(), MsgFlags::MSG_CMSG_CLOEXEC);
        loop {
            let mut buffers = [IoSliceMut::new(buffer)];
            let message = match recvmsg::<()>(socket, &mut buffers, Some(&mut self.control), flags)
            {
                Err(Errno::EINTR) => {
                    self.interrupted = true;
                    continue;
                }
                received => received?,
            };
            // A process that is out of descriptors gets the bytes alone.
            for control in message.cmsgs().into_iter().flatten() {
                let ControlMessageOwned::ScmRights(numbers) = control else { continue };
                for number in numbers {
                    // SAFETY: The kernel has just opened it for this process.
                    self.descriptor = Some(unsafe { OwnedFd::from_raw_fd(number) });
                }
            }
            return Ok(message.bytes);
        }
    }
}

struct Output {
    socket: Arc<UnixStream>,
    /// To go with the next bytes. It is set only while `Stream::flush` borrows it.
    descriptor: Option<RawFd>,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let rights = self.descriptor.map(|_| ControlMessage::ScmRights(self.descriptor.as_slice()));
        let (socket, buffers) = (self.socket.as_raw_fd(), [IoSlice::new(bytes)]);
        let sent =
            sendmsg::<()>(socket, &buffers, rights.as_slice(), MsgFlags::MSG_NOSIGNAL, None)?;
        self.descriptor = None;
        Ok(sent)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_read_leaves_the_buffer_and_the_rest_stays() -> io::Result<()> {
        let (near, far) = UnixStream::pair()?;
        let [mut near, mut far] = [near, far].map(|socket| Stream::new(Arc::new(socket)));
        near.queue(1, 2, &[b"secret", b"next"]).and_then(|()| near.flush(None))?;
        let mut secret = [0; 6];
        far.header().and_then(|_| far.input().read_exact(&mut secret))?;
        assert_eq!(&secret, b"secret");
        assert!(far.input.buffer.iter().filter(|&&byte| byte != 0).eq(b"next"));
        Ok(())
    }
}
