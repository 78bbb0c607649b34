//! One request, and the client's memory that it stands for.

use std::io::{self, BufRead, ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};

use hidra_core::errno::Errno as Refusal;
use hidra_core::host::List;
use hidra_core::transport::{Caller, Memory};
use hidra_socket::{Header, Stream, DEFERRED, DONE, FETCH, MAX_REQUEST_BYTES, STORE};
use hidra_uapi::{Address, Outgoing, Plain, PortSend, Request, NR_PORT_SEND};
use nix::errno::Errno;
use zerocopy::FromBytes;

use super::peer::Peer;
use crate::error::{Error, Result};

pub struct Call<'a> {
    /// The request's number.
    pub number: u32,
    /// What the client passed, until it is taken.
    pub received: Option<OwnedFd>,
    /// What to pass with the answer.
    pub returned: Option<OwnedFd>,
    peer: &'a Peer,
    argument: &'a mut [u8],
    /// What is left of the bytes that followed the struct.
    rest: &'a [u8],
    /// All of those.
    arrays: &'a [u8],
    stream: &'a mut Stream,
    /// A frame was cut short, so no later one would be understood.
    failure: Option<io::Error>,
}

impl<'a> Call<'a> {
    /// Waits for the next request.
    pub fn next(
        peer: &'a Peer,
        stream: &'a mut Stream,
        buffer: &'a mut Vec<u8>,
    ) -> io::Result<Self> {
        let Header { kind, value, length } = stream.header()?;
        if value > length || length as usize > MAX_REQUEST_BYTES {
            return Err(ErrorKind::InvalidData.into());
        }
        buffer.resize(length as usize, 0);
        stream.input().read_exact(buffer)?;
        let (argument, rest) = buffer.split_at_mut(value as usize);
        let received = stream.take_descriptor();
        Ok(Self {
            number: kind,
            received,
            returned: None,
            peer,
            argument,
            rest,
            arrays: rest,
            stream,
            failure: None,
        })
    }

    /// Takes the struct, whatever release's size it has, lets `answer` work on it and puts it back.
    pub fn serve_plain<R: Plain>(
        &mut self,
        answer: impl FnOnce(&mut R, &mut Self) -> Result<()>,
    ) -> Result<()> {
        let known = self.argument.len().min(size_of::<R>());
        if self.argument[known..].iter().any(|&byte| byte != 0) {
            return Err(Errno::E2BIG.into());
        }
        let mut request = R::new_zeroed();
        request.as_mut_bytes()[..known].copy_from_slice(&self.argument[..known]);
        let outcome = answer(&mut request, self);
        self.argument[..known].copy_from_slice(&request.as_bytes()[..known]);
        outcome
    }

    /// Where the messages went that the request has sent.
    pub fn addresses(&self) -> impl Iterator<Item = Address> + 'a {
        let request = PortSend::read_from_prefix(self.argument).ok();
        let count = request.filter(|_| self.number == NR_PORT_SEND).map_or(0, |it| it.0.sent);
        let table = self.arrays.chunks_exact(size_of::<Outgoing>()).take(count as usize);
        table.filter_map(|entry| Some(Outgoing::read_from_bytes(entry).ok()?.to))
    }

    /// Sends the answer.
    pub fn finish(self, outcome: Result<()>) -> io::Result<()> {
        self.failure.map_or(Ok(()), Err)?;
        self.stream.queue(DONE, outcome.map_or_else(|it| it.0 as u32, |()| 0), &[self.argument])?;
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

impl hidra_driver::Call for Call<'_> {
    type Error = Error;

    fn number(&self) -> u32 {
        self.number
    }

    fn serve<R: Request>(&mut self, answer: impl FnOnce(&mut R, &mut Self) -> Result) -> Result {
        self.serve_plain(answer)
    }

    /// The arrays follow the struct, one after the other.
    fn read_array(&mut self, _address: u64, bytes: &mut [u8]) -> Outcome {
        let array;
        (array, self.rest) = self.rest.split_at_checked(bytes.len()).ok_or(Refusal::BadAddress)?;
        bytes.copy_from_slice(array);
        Ok(())
    }

    /// The messages' bytes follow the whole array, so a client cuts a long batch short itself.
    fn batch_size(&self, request: &PortSend) -> u32 {
        request.count
    }

    fn caller(&self) -> Caller {
        self.peer.caller
    }

    fn is_in_group(&self, gid: u32) -> bool {
        self.peer.groups.contains(&gid)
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

type Outcome = Result<(), Refusal>;
