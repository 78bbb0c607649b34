//! The transport's driver, and ports as a simulated program uses them.

use hidra_core::errno::Errno;
use hidra_core::host::List;
use hidra_core::time::Instant;
use hidra_core::transport::{self, Caller, Memory, Shared, Transport};
use hidra_core::uapi::{self, Address, Delivery, Outgoing, PortOpen, PortReceive};
use zerocopy::{FromBytes, FromZeros};

use crate::allocator::failing;
use crate::network::Kind;
use crate::trace::{self, Action};
use crate::world::Input;
use crate::{Id, World, US};

/// What is kept with a port: a number that no other port has.
pub type Token = usize;

/// A port's address, in a form that can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(missing_docs, reason = "they are those of `Address`")]
pub struct Port {
    pub node: Id,
    pub joined: u32,
    pub number: u32,
}

impl From<Address> for Port {
    fn from(Address { node, joined, port }: Address) -> Self {
        Self { node, joined, number: port }
    }
}

impl From<Port> for Address {
    fn from(Port { node, joined, number }: Port) -> Self {
        Self { node, joined, port: number }
    }
}

impl World {
    /// Makes a call on a machine's transport.
    pub fn transport<R>(
        &mut self,
        id: Id,
        action: impl FnOnce(&mut Transport<Token>, Instant) -> R,
    ) -> R {
        let failures = self.draw_failures();
        let true_now = self.now;
        let memory = self.machine(id).memory.as_mut().unwrap();
        let now = memory.clock.read(true_now);
        let outcome = failing(failures, || action(&mut memory.transport, now));
        self.flush(id);
        outcome
    }

    /// Opens a port.
    pub fn open(&mut self, id: Id, service: u32, check_in_ms: u32) -> Result<Port, Errno> {
        self.open_as(id, 0, PortOpen { service, check_in_ms, ..PortOpen::new_zeroed() })
    }

    /// Opens a port as a user, who is an administrator if it is 0.
    pub fn open_as(&mut self, id: Id, uid: u32, mut request: PortOpen) -> Result<Port, Errno> {
        let caller = Caller { pid: 0, uid, is_admin: uid == 0 };
        let token = self.checks.fencing.next_token();
        self.transport(id, |transport, now| transport.open(now, &mut request, caller, token))?;
        self.checks.fencing.opened(request.address.into(), token);
        Ok(request.address.into())
    }

    /// Closes a port's descriptor.
    pub fn release(&mut self, port: Port) {
        self.checks.fencing.released(port);
        self.transport(port.node, |transport, _| transport.release(port.number));
    }

    /// Tries once to send messages, and returns how many were accepted.
    pub fn send(&mut self, from: Port, to: Port, messages: &[Vec<u8>]) -> Result<u32, Errno> {
        self.send_each(from, std::iter::repeat(to), messages)
    }

    /// Likewise, with an address for each message.
    pub fn send_each(
        &mut self,
        from: Port,
        to: impl IntoIterator<Item = Port>,
        messages: &[Vec<u8>],
    ) -> Result<u32, Errno> {
        let outgoing = |(place, (bytes, to)): (usize, (&Vec<u8>, Port))| Outgoing {
            to: to.into(),
            length: bytes.len() as u32,
            data: place as u64,
        };
        let outgoing: Vec<_> = messages.iter().zip(to).enumerate().map(outgoing).collect();
        let mut memory = Buffers { messages, received: Vec::new() };
        transport::send(&mut Locking(self, from.node), &mut memory, from.number, &outgoing)
    }

    /// Tries once to receive what fits in `capacity`, or else the first delivery.
    pub fn receive(
        &mut self,
        port: Port,
        capacity: u32,
    ) -> Result<Vec<(Delivery, Vec<u8>)>, Errno> {
        let mut request = PortReceive { capacity, ..PortReceive::new_zeroed() };
        let mut memory = Buffers { messages: &[], received: Vec::new() };
        match transport::receive(
            &mut Locking(self, port.node),
            &mut memory,
            port.number,
            &mut request,
        ) {
            Err(Errno::TooLarge) => return self.receive(port, request.length),
            outcome => outcome?,
        }
        let delivered = || Action::Delivered(port.number, memory.received.clone());
        trace::record(self.now, port.node, delivered);
        let mut rest = &memory.received[..];
        let next = |_| {
            let (header, body) = Delivery::read_from_prefix(rest).unwrap();
            rest = &body[(header.length as usize).next_multiple_of(8)..];
            (header, body[..header.length as usize].to_vec())
        };
        Ok((0..request.count).map(next).collect())
    }

    /// Does what a driver does with the transport after each input.
    pub(crate) fn flush_transport(&mut self, id: Id, memory: &mut crate::machine::Memory) {
        let now = memory.clock.read(self.now);
        memory.transport.observe(&mut memory.membership);
        failing(self.draw_failures(), || memory.transport.handle_timeout(now));
        let mut buffer = std::mem::take(&mut self.frame_buffer);
        loop {
            self.deliver_wakeups(id, memory);
            let failures = self.draw_failures();
            let Some(transmit) =
                failing(failures, || memory.transport.poll_transmit(now, &mut buffer))
            else {
                break;
            };
            assert!(transmit.length <= memory.mtu as usize);
            self.transmit(id, Kind::Data, transmit, &buffer);
        }
        self.frame_buffer = buffer;
        self.deliver_wakeups(id, memory);
        memory.transport.observe(&mut memory.membership);
    }

    pub(crate) fn draw_failures(&mut self) -> u64 {
        if self.alloc_failure_rate > 0.0 && self.rng.f64() < self.alloc_failure_rate {
            self.rng.u64(..)
        } else {
            0
        }
    }

    fn deliver_wakeups(&mut self, id: Id, memory: &mut crate::machine::Memory) {
        while let Some((&token, state)) = memory.transport.poll_wakeup() {
            self.checks.fencing.published(token, memory.clock.when(state.valid_until));
            if self.woken.is_some() {
                let delay = self.rng.u64(..100 * US);
                self.wake_at(self.now + delay, id);
            } else if !self.actors.is_empty() {
                let delay = self.rng.u64(..100 * US);
                self.schedule_at(self.now + delay, id, None, Input::PortReady(token));
            }
        }
    }
}

/// One machine's transport, behind a lock that others may get between two holds.
struct Locking<'a>(&'a mut World, Id);

impl Shared for Locking<'_> {
    type Token = Token;

    fn with<R>(&mut self, action: impl FnOnce(&mut Transport<Token>, Instant) -> R) -> R {
        let Self(world, id) = self;
        if !world.actors.is_empty() && world.rng.u32(..16) == 0 {
            let preempted_for = world.rng.u64(..300 * US);
            world.run_for(preempted_for);
        }
        world.transport(*id, action)
    }
}

/// A program's memory. A message's address is its place.
struct Buffers<'a> {
    messages: &'a [Vec<u8>],
    received: Vec<u8>,
}

impl Memory for Buffers<'_> {
    fn read(&mut self, address: u64, _: usize, buffer: &mut List<u8>) -> Result<(), Errno> {
        Ok(buffer.append(&self.messages[address as usize])?)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        assert_eq!(address as usize, self.received.len());
        self.received.extend(bytes);
        Ok(())
    }
}

/// A group's name, as a request has it.
pub fn group_name(name: u8) -> [u8; uapi::NAME_BYTES] {
    std::array::from_fn(|place| if place == 0 { name } else { 0 })
}
