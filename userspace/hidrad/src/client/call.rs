//! One request, and the client's memory that it stands for.

use std::io::{self, BufRead, ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};

use hidra_core::errno::Errno as Refusal;
use hidra_core::host::{wipe, List};
use hidra_core::transport::Memory;
use hidra_socket::{Header, Stream, DEFERRED, DONE, FETCH, MAX_REQUEST_BYTES, STORE};
use hidra_uapi::{Key, Plain, MAX_KEYS};
use nix::errno::Errno;
use nix::Result;
use zerocopy::IntoBytes;

/// Keys that are wiped when dropped.
pub struct Keys(pub Vec<Key>);

impl Drop for Keys {
    fn drop(&mut self) {
        wipe(self.0.as_mut_bytes());
    }
}

pub struct Call<'a> {
    /// The request's number.
    pub number: u32,
    /// What the client passed, until it is taken.
    pub received: Option<OwnedFd>,
    /// What to pass with the answer.
    pub returned: Option<OwnedFd>,
    argument: &'a mut [u8],
    /// What is left of the bytes that followed the struct.
    rest: &'a [u8],
    stream: &'a mut Stream,
    /// A frame was cut short, so no later one would be understood.
    failure: Option<io::Error>,
}

impl<'a> Call<'a> {
    /// Waits for the next request.
    pub fn read(stream: &'a mut Stream, buffer: &'a mut Vec<u8>) -> io::Result<Self> {
        let Header { kind, value, length } = stream.header()?;
        if value > length || length as usize > MAX_REQUEST_BYTES {
            return Err(ErrorKind::InvalidData.into());
        }
        buffer.resize(length as usize, 0);
        stream.input().read_exact(buffer)?;
        let (argument, rest) = buffer.split_at_mut(value as usize);
        let received = stream.take_descriptor();
        Ok(Self { number: kind, received, returned: None, argument, rest, stream, failure: None })
    }

    /// Takes the struct, whatever release's size it has, lets `answer` work on it and puts it back.
    pub fn serve<R: Plain>(
        &mut self,
        answer: impl FnOnce(&mut R, &mut Self) -> Result<()>,
    ) -> Result<()> {
        let known = self.argument.len().min(size_of::<R>());
        if self.argument[known..].iter().any(|&byte| byte != 0) {
            return Err(Errno::E2BIG);
        }
        let mut request = R::new_zeroed();
        request.as_mut_bytes()[..known].copy_from_slice(&self.argument[..known]);
        let outcome = answer(&mut request, self);
        self.argument[..known].copy_from_slice(&request.as_bytes()[..known]);
        outcome
    }

    /// Takes the array that follows the struct.
    pub fn read_array<T: Plain>(&mut self, count: u32, most: usize) -> Result<Vec<T>> {
        if count as usize > most {
            return Err(Errno::EINVAL);
        }
        let mut array: Vec<T> = (0..count).map(|_| T::new_zeroed()).collect();
        let room = array.as_mut_bytes();
        let bytes;
        (bytes, self.rest) = self.rest.split_at_checked(room.len()).ok_or(Errno::EFAULT)?;
        room.copy_from_slice(bytes);
        Ok(array)
    }

    /// Takes the keys that follow.
    pub fn read_keys(&mut self, count: u32) -> Result<Keys> {
        self.read_array(count, MAX_KEYS).map(Keys)
    }

    /// Gives the client as much of `list` as it has room for, and returns the whole length.
    pub fn write_array<T: Plain>(&mut self, capacity: u32, list: &[T]) -> Result<u32> {
        let fitting = &list[..list.len().min(capacity as usize)];
        self.write(0, fitting.as_bytes()).or(Err(Errno::EFAULT))?;
        Ok(list.len() as u32)
    }

    /// Sends the answer.
    pub fn finish(self, outcome: Result<()>) -> io::Result<()> {
        self.failure.map_or(Ok(()), Err)?;
        self.stream.queue(DONE, outcome.map_or_else(|it| it as u32, |()| 0), &[self.argument])?;
        self.stream.flush(self.returned.as_ref().map(AsFd::as_fd))
    }

    fn fetch(&mut self, index: u32, mut length: usize, buffer: &mut List<u8>) -> io::Result<()> {
        self.stream.queue(FETCH, index, &[])?;
        self.stream.flush(None)?;
        while length > 0 {
            let bytes = self.stream.input().fill_buf()?;
            let taken = bytes.len().min(length);
            if taken == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            buffer.append(&bytes[..taken]).or(Err(ErrorKind::OutOfMemory))?;
            self.stream.input().consume(taken);
            length -= taken;
        }
        Ok(())
    }

    /// To the core, a connection that fails is memory that faults.
    fn fault(&mut self, error: io::Error) -> Refusal {
        self.failure = Some(error);
        Refusal::BadAddress
    }
}

impl Memory for Call<'_> {
    fn read(&mut self, address: u64, length: usize, buffer: &mut List<u8>) -> Outcome {
        if address & DEFERRED != 0 {
            return self.fetch(address as u32, length, buffer).map_err(|error| self.fault(error));
        }
        let bytes = usize::try_from(address).ok().and_then(|at| self.rest.get(at..)?.get(..length));
        Ok(buffer.append(bytes.ok_or(Refusal::BadAddress)?)?)
    }

    /// The core fills a buffer from front to back, so the address is implied.
    fn write(&mut self, _address: u64, bytes: &[u8]) -> Outcome {
        self.stream.queue(STORE, 0, &[bytes]).map_err(|error| self.fault(error))
    }
}

type Outcome = std::result::Result<(), Refusal>;
