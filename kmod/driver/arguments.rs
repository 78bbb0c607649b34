//! A request's caller, and the arrays that come with a request.

use core::ops::Deref;

use zerocopy::IntoBytes;

use crate::errno::Errno;
use crate::host::{wipe, List};
use crate::transport::{Caller, Memory};
use crate::uapi::{
    Key, LinkAddress, NodeEntry, Outgoing, Plain, PortSend, Request, MAX_BATCH, MAX_KEYS, MAX_NODES,
};

/// One request, with the memory and the rights of the program that makes it.
pub trait Call: Memory + Sized {
    /// Why it fails. A platform has more reasons than the core.
    type Error: From<Errno>;

    /// Which request it is, as an `NR_*`.
    fn number(&self) -> u32;

    /// Takes the request's struct, whatever release's size it has, lets `answer` work on it and gives
    /// it back.
    fn serve<R: Request>(
        &mut self,
        answer: impl FnOnce(&mut R, &mut Self) -> Result<(), Self::Error>,
    ) -> Result<(), Self::Error>;

    /// Copies in an array that the struct points to. A request's arrays are always taken in one order.
    fn read_array(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Errno>;

    /// How many of its messages a `PortSend` hands over.
    fn batch_size(&self, request: &PortSend) -> u32 {
        request.count.min(MAX_BATCH)
    }

    /// Who makes it.
    fn caller(&self) -> Caller;

    /// Whether the caller may change the node. A platform may audit a no to this question.
    fn is_admin(&self) -> bool {
        self.caller().is_admin
    }

    /// Whether the caller is in a group of users.
    fn is_in_group(&self, gid: u32) -> bool;
}

/// The nodes of an `Up` or a `Reconfigure`.
pub struct Nodes {
    /// Their ids, votes and addresses on the first link.
    pub entries: List<NodeEntry>,
    /// Their addresses on the second link, in the same order, if there is one.
    pub second_link: Option<List<LinkAddress>>,
}

impl Nodes {
    pub(super) fn read(call: &mut impl Call, address: u64, count: u32) -> Result<Self, Errno> {
        Ok(Self { entries: read(call, address, count, MAX_NODES)?, second_link: None })
    }

    /// A zero `address` means that there is no such link.
    pub(super) fn read_second_link(
        &mut self,
        call: &mut impl Call,
        address: u64,
    ) -> Result<(), Errno> {
        if address != 0 {
            self.second_link = Some(read(call, address, self.entries.len() as u32, MAX_NODES)?);
        }
        Ok(())
    }
}

/// The driver's one copy of a request's keys, which is wiped however the request ends.
pub struct Keys(List<Key>);

impl Keys {
    pub(super) fn read(call: &mut impl Call, address: u64, count: u32) -> Result<Self, Errno> {
        let mut keys = Self(zeroed(count, MAX_KEYS)?);
        call.read_array(address, keys.0.as_mut_bytes())?;
        Ok(keys)
    }
}

impl Deref for Keys {
    type Target = [Key];

    fn deref(&self) -> &[Key] {
        &self.0
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        wipe(self.0.as_mut_bytes());
    }
}

pub(super) fn read_batch(
    call: &mut impl Call,
    request: &PortSend,
) -> Result<List<Outgoing>, Errno> {
    let count = call.batch_size(request);
    read(call, request.messages, count, MAX_BATCH as usize)
}

/// Answers a request for a list with as many of `entries` as there is room for.
pub(super) fn write_list<T: Plain>(
    call: &mut impl Call,
    address: u64,
    capacity: u32,
    entries: &[T],
) -> Result<(), Errno> {
    call.write(address, entries.get(..capacity as usize).unwrap_or(entries).as_bytes())
}

fn read<T: Plain>(
    call: &mut impl Call,
    address: u64,
    count: u32,
    most: usize,
) -> Result<List<T>, Errno> {
    let mut array = zeroed::<T>(count, most)?;
    call.read_array(address, array.as_mut_bytes()).map(|()| array)
}

fn zeroed<T: Plain>(count: u32, most: usize) -> Result<List<T>, Errno> {
    if count as usize > most {
        return Err(Errno::Invalid);
    }
    List::filled(count as usize, || Ok(T::new_zeroed()))
}
