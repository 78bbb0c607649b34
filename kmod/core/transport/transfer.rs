//! Sending and receiving. A program's memory may fault for as long as the program likes, so it is
//! only touched between two holds of the transport's lock.

use zerocopy::IntoBytes;

use super::inbox::{PendingRead, Portion};
use super::limits::{cost, SMALL_MESSAGE};
use super::outflows::SendBuffer;
use super::requests::Route;
use super::Transport;
use crate::errno::Errno;
use crate::host::List;
use crate::time::Instant;
use crate::uapi::{self, Outgoing, PortReceive};

/// A driver's transport, behind its lock.
pub trait Shared {
    /// What the driver keeps with each port.
    type Token;

    /// Runs `action` with the lock held, and does all that a driver does before and after.
    fn with<R>(&mut self, action: impl FnOnce(&mut Transport<Self::Token>, Instant) -> R) -> R;

    /// The first hold of a request. If it succeeds, [`Self::end`] follows, so a driver may leave
    /// until then what it does after.
    fn begin<R>(
        &mut self,
        action: impl FnOnce(&mut Transport<Self::Token>, Instant) -> Result<R, Errno>,
    ) -> Result<R, Errno> {
        self.with(action)
    }

    /// A later hold, for which a driver may skip what it does before.
    fn end<R>(&mut self, action: impl FnOnce(&mut Transport<Self::Token>, Instant) -> R) -> R {
        self.with(action)
    }
}

/// The memory that a request's addresses point into.
pub trait Memory {
    /// Appends the `length` bytes at `address` to `buffer`, which has room for them.
    fn read(&mut self, address: u64, length: usize, buffer: &mut List<u8>) -> Result<(), Errno>;
    /// Stores `bytes` at `address`.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Errno>;
}

/// Credit and memory that are set aside for the next `count` messages.
struct Permit {
    route: Route,
    count: usize,
    cost: usize,
}

/// Tries `PortSend` once, and returns how many messages were accepted. After
/// [`Errno::WouldBlock`], a wakeup says when to try again.
pub fn send(
    node: &mut impl Shared,
    memory: &mut impl Memory,
    port: u32,
    messages: &[Outgoing],
) -> Result<u32, Errno> {
    let mut sent = 0usize;
    while let Some(rest @ [_, ..]) = messages.get(sent..) {
        let outcome =
            node.begin(|transport, now| transport.admit(now, port, rest)).and_then(|permit| {
                let packed = pack(memory, rest.get(..permit.count).unwrap_or_default());
                node.end(|transport, now| transport.submit(now, permit, packed))
            });
        match outcome {
            Ok(count) => sent = sent.saturating_add(count),
            Err(errno) if sent == 0 => return Err(errno),
            // The caller meets the error again, when that message is its first.
            Err(_) => break,
        }
    }
    (sent > 0).then_some(sent as u32).ok_or(Errno::Invalid)
}

/// Tries `PortReceive` once. A driver lets one caller at a time do so on a port.
pub fn receive(
    node: &mut impl Shared,
    memory: &mut impl Memory,
    port: u32,
    request: &mut PortReceive,
) -> Result<(), Errno> {
    let limit =
        if request.limit == 0 { uapi::MAX_BATCH } else { request.limit.min(uapi::MAX_BATCH) };
    (request.count, request.length) = (0, 0);
    let mut next = Some(node.begin(|transport, _| transport.ports.begin_read(port))?);
    while let Some(pending) = next {
        let room = request.capacity.saturating_sub(request.length) as usize;
        let portion = pending.portion(room, limit.saturating_sub(request.count));
        let copied = match pending.bytes().get(..portion.bytes) {
            Some(bytes @ [_, ..]) => {
                memory.write(request.buffer.wrapping_add(request.length.into()), bytes)
            }
            _ => Err(Errno::TooLarge),
        };
        if let Err(errno) = copied {
            if request.count == 0 && errno == Errno::TooLarge {
                request.length = pending.portion(usize::MAX, 1).bytes as u32;
            }
            node.with(|transport, now| transport.end_read(now, port, pending, Portion::default()));
            return if request.count == 0 { Err(errno) } else { Ok(()) };
        }
        request.count = request.count.saturating_add(portion.count);
        request.length = request.length.saturating_add(portion.bytes as u32);
        let more = request.count < limit && portion.bytes == pending.bytes().len();
        next = node.end(|transport, now| {
            transport.end_read(now, port, pending, portion);
            more.then(|| transport.ports.begin_read(port).ok()).flatten()
        });
    }
    Ok(())
}

fn is_small(message: &Outgoing) -> bool {
    message.length as usize <= SMALL_MESSAGE
}

/// Copies one large message or some small ones, or as many as come before a fault.
fn pack(memory: &mut impl Memory, mut messages: &[Outgoing]) -> Result<(SendBuffer, usize), Errno> {
    loop {
        let mut count = 0;
        match try_pack(memory, messages, &mut count) {
            Ok(buffer) => return Ok((buffer, count)),
            Err(errno) if count == 0 => return Err(errno),
            // Afresh, or the buffer would keep room that nobody is charged for.
            Err(_) => messages = messages.get(..count).unwrap_or_default(),
        }
    }
}

fn try_pack(
    memory: &mut impl Memory,
    messages: &[Outgoing],
    count: &mut usize,
) -> Result<SendBuffer, Errno> {
    let bundled = messages.first().is_some_and(is_small);
    let prefix = if bundled { size_of::<u16>() } else { 0 };
    let sizes = messages.iter().map(|it| prefix.saturating_add(it.length as usize));
    let mut buffer = SendBuffer { bytes: List::default(), bundled, cost: 0 };
    buffer.bytes.reserve(sizes.fold(0, usize::saturating_add))?;
    for message in messages {
        if bundled {
            buffer.bytes.append(&(message.length as u16).to_be_bytes())?;
        }
        memory.read(message.data, message.length as usize, &mut buffer.bytes)?;
        buffer.cost = buffer.cost.saturating_add(cost(message.length as usize));
        *count = count.saturating_add(1);
    }
    Ok(buffer)
}

impl<T> Transport<T> {
    /// Admits the first message, and if it is small, the small ones to the same address after it.
    fn admit(&mut self, now: Instant, port: u32, messages: &[Outgoing]) -> Result<Permit, Errno> {
        let outcome = self.try_admit(now, port, messages);
        self.note_wait(port, outcome)
    }

    fn try_admit(
        &mut self,
        now: Instant,
        port: u32,
        messages: &[Outgoing],
    ) -> Result<Permit, Errno> {
        let first = messages.first().ok_or(Errno::Invalid)?;
        if first.length > uapi::MAX_MESSAGE_BYTES {
            return Err(Errno::TooLarge);
        }
        let route = self.route(now, port, first.to)?;
        let outflows = &mut self.endpoint.as_mut().ok_or(Errno::Fenced)?.peer(route.node)?.outflows;
        let mut permit = Permit { route, count: 1, cost: cost(first.length as usize) };
        if route.credit < permit.cost {
            outflows.want(route.flow, permit.cost);
            return Err(Errno::WouldBlock);
        }
        let budget = self.ports.outbound_room(port, permit.cost).min(route.credit);
        if budget < permit.cost {
            return Err(Errno::WouldBlock);
        }
        let joins = |it: &&Outgoing| {
            is_small(first) && is_small(it) && it.to.as_bytes() == first.to.as_bytes()
        };
        for message in messages.iter().skip(1).take_while(joins) {
            let cost = permit.cost.saturating_add(cost(message.length as usize));
            if cost > budget {
                break;
            }
            (permit.count, permit.cost) = (permit.count.saturating_add(1), cost);
        }
        outflows.spend(route.flow, permit.cost);
        self.ports.recharge_outbound(port, 0, permit.cost);
        Ok(permit)
    }

    /// Queues a buffer of so many messages, and gives back what is left of the permit.
    fn submit(
        &mut self,
        now: Instant,
        permit: Permit,
        packed: Result<(SendBuffer, usize), Errno>,
    ) -> Result<usize, Errno> {
        let Route { node, flow, serial, .. } = permit.route;
        let count = packed.as_ref().map(|&(_, count)| count).map_err(|&errno| errno);
        let buffer = packed.ok().map(|(buffer, _)| buffer);
        let cost = buffer.as_ref().map_or(0, |buffer| buffer.cost);
        let outcome = self.ports.usable_port(now, flow.from).map(drop).and_then(|()| {
            let endpoint = self.endpoint.as_mut().ok_or(Errno::Fenced)?;
            // Credit may come back here, after the last sweep found none.
            endpoint.sweep_later(now);
            let peer = endpoint.known_peer(node).ok_or(Errno::NodeGone)?;
            peer.outflows.submit(flow, serial, permit.cost, buffer, &mut self.ports)
        });
        self.ports.recharge_outbound(flow.from, permit.cost, outcome.map_or(0, |()| cost));
        let count = outcome.and(count)?;
        self.stats.messages_sent = self.stats.messages_sent.wrapping_add(count as u64);
        Ok(count)
    }

    fn end_read(&mut self, now: Instant, port: u32, pending: PendingRead, portion: Portion) {
        if let (Some(charge), Some(endpoint)) =
            (self.ports.end_read(port, pending, portion), &mut self.endpoint)
        {
            endpoint.handle_read(now, port, charge, &mut self.ports);
        }
    }
}
