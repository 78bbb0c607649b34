//! The transport's driver, and ports as a simulated program uses them.

use hidra_core::errno::Errno;
use hidra_core::host::List;
use hidra_core::link::Link;
use hidra_core::time::Instant;
use hidra_core::transport::{self, limits, Caller, Memory, Shared, Transport};
use hidra_core::uapi::{self, Address, Delivery, Outgoing, PortOpen, PortReceive};
use hidra_core::wire::Transmit;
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
        let (mut memory, outgoing) = self.lay_out(to, messages);
        transport::send(&mut Locking(self, from.node), &mut memory, from.number, &outgoing)
    }

    /// Sends them all as a client of `hidrad` does, if the flow can lend enough. The daemon gets to them
    /// a while after they were accepted.
    pub fn send_on_loan(&mut self, from: Port, to: Port, messages: &[Vec<u8>]) -> bool {
        let (cost, port) = (messages.iter().map(|it| limits::cost(it.len())).sum(), from.number);
        let lent = self.transport(from.node, |it, now| it.lend(now, port, to.into(), 2 * cost));
        let Some(lent) = lent else { return false };
        let spent = if lent >= cost { messages } else { &[] };
        let (mut memory, outgoing) = self.lay_out(std::iter::repeat(to), spent);
        let delay = self.rng.u64(..300 * US);
        self.run_for(delay);
        // The daemon does not outlive a failed allocation.
        let scarcity = std::mem::take(&mut self.alloc_failure_rate);
        self.transport(from.node, |it, now| {
            it.send_on_loan(now, &mut memory, port, &outgoing);
            it.repay(now, port, to.into(), lent.checked_sub(cost).unwrap_or(lent));
        });
        self.alloc_failure_rate = scarcity;
        lent >= cost
    }

    fn lay_out(
        &mut self,
        to: impl IntoIterator<Item = Port>,
        messages: &[Vec<u8>],
    ) -> (Buffers, Vec<Outgoing>) {
        // Half of all batches are packed.
        let gap = usize::from(self.rng.bool()) * uapi::PACKED_GAP as usize;
        let (mut memory, mut outgoing) = (Buffers::default(), Vec::new());
        for (bytes, to) in messages.iter().zip(to) {
            let (length, data) = (bytes.len() as u32, memory.sent.len() as u64);
            outgoing.push(Outgoing { to: to.into(), length, data });
            memory.sent.extend(bytes);
            memory.sent.resize(memory.sent.len() + gap, 0xff);
        }
        (memory, outgoing)
    }

    /// Tries once to receive what fits in `capacity`, or else the first delivery.
    pub fn receive(
        &mut self,
        port: Port,
        capacity: u32,
    ) -> Result<Vec<(Delivery, Vec<u8>)>, Errno> {
        let mut request = PortReceive { capacity, ..PortReceive::new_zeroed() };
        let mut memory = Buffers::default();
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
            let Some(mut burst) = failing(failures, || memory.transport.poll_burst(now)) else {
                break;
            };
            self.deliver_wakeups(id, memory);
            for place in 0..burst.frames() {
                let (to, via, length) = (Some(burst.to), burst.via, burst.frame_bytes(place));
                assert!(length <= memory.mtu as usize && burst.seal(place, &mut buffer[..length]));
                let transmit = Transmit { to, needs_broadcast: false, via, length };
                self.transmit(id, Kind::Data, transmit, &buffer);
            }
            memory.transport.take_back_burst(burst);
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

/// Does what a driver does with a data frame.
pub(crate) fn take_in(
    transport: &mut Transport<Token>,
    now: Instant,
    link: Link,
    bytes: &mut [u8],
) {
    if let Some(Ok(mut opener)) = transport.opener_for(bytes).map(|it| transport.lend_opener(it)) {
        let opened = opener.open(bytes);
        transport.take_back_opener(opener);
        transport.handle_frame(now, link, opened, bytes);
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

/// A program's memory.
#[derive(Default)]
struct Buffers {
    sent: Vec<u8>,
    received: Vec<u8>,
}

impl Memory for Buffers {
    fn read(&mut self, address: u64, length: usize, buffer: &mut List<u8>) -> Result<(), Errno> {
        Ok(buffer.append(&self.sent[address as usize..][..length])?)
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
