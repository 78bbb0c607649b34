//! Every system call, and all `unsafe` code.
//!
//! The rest of the crate sees a [`Handle`], which takes the ABI's structs. A request that points
//! at memory has a method of its own that takes slices, so a backend need not share an address
//! space with its caller.

#[cfg(feature = "admin")]
pub mod admin;
mod daemon;
mod deadline;
mod device;
mod handle;
mod host;
mod packing;
mod page;
mod rings;

use std::marker::PhantomData;

use hidra_uapi::{self as uapi, Plain, Request};
use nix::errno::Errno;
use nix::Result;

pub use self::device::PATH as DEVICE_PATH;
pub use self::handle::Handle;
pub use self::host::*;
pub use self::page::Page;
use crate::Address;

/// A request that holds no pointer or descriptor, and never waits.
pub trait Flat: Request {}

impl Flat for uapi::Version {}
impl Flat for uapi::Down {}
impl Flat for uapi::Status {}
impl Flat for uapi::Counters {}
impl Flat for uapi::Rewind {}
impl Flat for uapi::StepRegister {}
impl Flat for uapi::StepComplete {}
impl Flat for uapi::StepDrop {}
impl Flat for uapi::PortOpen {}
impl Flat for uapi::PortClose {}
impl Flat for uapi::PortCheckIn {}
impl Flat for uapi::GroupJoin {}
impl Flat for uapi::GroupLeave {}
impl Flat for uapi::ForceQuorum {}

/// The arrays of nodes that `Up` and `Reconfigure` point at.
pub struct NodeList {
    /// By rising id.
    pub nodes: Vec<uapi::NodeEntry>,
    /// In the order of `nodes`, or empty.
    pub second_link: Vec<uapi::LinkAddress>,
}

impl NodeList {
    /// The ABI's `second_link`: 0, or the address of as many entries as there are nodes.
    fn second_link_address(&self) -> u64 {
        if self.second_link.len() == self.nodes.len() {
            self.second_link.as_ptr() as u64
        } else {
            0
        }
    }
}

/// Repeats a request for a list until all of it fits. `ask` returns how many entries there are.
fn whole_list<T: Plain + Clone>(mut ask: impl FnMut(&mut [T]) -> Result<u32>) -> Result<Vec<T>> {
    let mut list = vec![T::new_zeroed(); 32];
    loop {
        let count = ask(&mut list)? as usize;
        if count <= list.len() {
            list.truncate(count);
            return Ok(list);
        }
        list.resize(2 * count, T::new_zeroed());
    }
}

/// One message of a batch. It borrows its bytes.
// INVARIANT: The first `length` bytes at `data` can be read for `'a`.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Message<'a>(uapi::Outgoing, PhantomData<&'a [u8]>);

impl<'a> Message<'a> {
    /// A message of `bytes` for the port at `to`.
    pub fn new(to: Address, bytes: &'a [u8]) -> Self {
        let (length, data) = (capped(bytes.len()), bytes.as_ptr() as u64);
        Self(uapi::Outgoing { to: to.to_abi(), length, data }, PhantomData)
    }

    /// Its destination.
    pub fn to(&self) -> Address {
        Address::from_abi(self.0.to)
    }

    fn bytes(&self) -> &'a [u8] {
        // SAFETY: By the invariant.
        unsafe { std::slice::from_raw_parts(self.0.data as *const u8, self.0.length as usize) }
    }
}

/// Reads the node's lease, unless the port is fenced or has missed a check-in.
pub type CurrentView<'a> = &'a dyn Fn() -> Option<crate::LeaseReading>;

/// What `PortReceive` did with a buffer.
pub enum Received {
    /// It filled this many bytes.
    Bytes(usize),
    /// Nothing, because the first delivery needs this many.
    Needs(usize),
}

impl Received {
    fn from_abi(request: &uapi::PortReceive, outcome: Result<()>) -> Result<Self> {
        match outcome {
            Ok(()) => Ok(Self::Bytes(request.length as usize)),
            Err(Errno::EMSGSIZE) if request.length > request.capacity => {
                Ok(Self::Needs(request.length as usize))
            }
            Err(errno) => Err(errno),
        }
    }
}

/// A length for a 32-bit field. It is never more than the truth.
fn capped(length: usize) -> u32 {
    length.try_into().unwrap_or(u32::MAX)
}
