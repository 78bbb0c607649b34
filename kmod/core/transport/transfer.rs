//! Sending and receiving. A program's memory may fault for as long as the program likes, so it is
//! only touched between two holds of the transport's lock.

use super::inbox::{PendingRead, Portion};
use super::limits::cost;
use super::requests::Route;
use super::send_buffer::{leading_run, SendBuffer};
use super::Transport;
use crate::errno::Errno;
use crate::host::List;
use crate::node::NodeId;
use crate::time::Instant;
use crate::uapi::{self, Outgoing, PortReceive};
use crate::wire::data::Flow;

/// A driver's transport, behind its lock.
pub trait Shared {
    /// What the driver keeps with each port.
    type Token;

    /// Runs `action` with the lock held, and does all that a driver does before and after.
    fn with<R>(&mut self, action: impl FnOnce(&mut Transport<Self::Token>, Instant) -> R) -> R;

    /// The same, but if `action` succeeds another hold follows, so a driver may leave until then what it
    /// does after.
    fn begin<R>(
        &mut self,
        action: impl FnOnce(&mut Transport<Self::Token>, Instant) -> Result<R, Errno>,
    ) -> Result<R, Errno> {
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
                let copied = SendBuffer::copy(memory, rest.get(..permit.count).unwrap_or_default());
                node.with(|transport, now| transport.submit(now, permit, copied))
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
        let read_on = |transport: &mut Transport<_>, now| {
            transport.end_read(now, port, pending, portion);
            more.then(|| transport.ports.begin_read(port)).unwrap_or(Err(Errno::WouldBlock))
        };
        next = node.begin(read_on).ok();
    }
    Ok(())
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
        let least = cost(first.length as usize);
        if route.credit < least {
            outflows.want(route.flow, least);
            return Err(Errno::WouldBlock);
        }
        let budget = self.ports.outbound_room(port, least).min(route.credit);
        let (run @ [_, ..], cost) = leading_run(messages, budget) else {
            return Err(Errno::WouldBlock);
        };
        outflows.spend(route.flow, cost);
        self.ports.recharge_outbound(port, 0, cost);
        Ok(Permit { route, count: run.len(), cost })
    }

    /// Queues a buffer if its port may still send, and returns how many messages it has.
    fn submit(
        &mut self,
        now: Instant,
        Permit { route: Route { node, flow, serial, .. }, cost, .. }: Permit,
        copied: Result<SendBuffer, Errno>,
    ) -> Result<usize, Errno> {
        let usable = self.ports.usable_port(now, flow.from).map(drop);
        usable.and(self.enqueue(now, (node, flow, serial), cost, usable.and(copied)))
    }

    /// Queues a buffer, and gives back the rest of the credit and memory that were `set_aside` for it.
    pub(super) fn enqueue(
        &mut self,
        now: Instant,
        (node, flow, serial): (NodeId, Flow, u64),
        set_aside: usize,
        copied: Result<SendBuffer, Errno>,
    ) -> Result<usize, Errno> {
        let Self { endpoint, ports, stats, .. } = self;
        let mut queued = 0;
        let outcome = endpoint.as_mut().ok_or(Errno::Fenced).and_then(|endpoint| {
            // Credit may come back here, after the last sweep found none.
            endpoint.sweep_later(now);
            let outflows = &mut endpoint.known_peer(node).ok_or(Errno::NodeGone)?.outflows;
            outflows.refund(flow, serial, set_aside, ports)?;
            let buffer = copied?;
            let (count, cost) = (buffer.count, buffer.cost);
            let is_delivered = endpoint.deliver_directly((node, flow), &buffer, ports, stats);
            let outflows = &mut endpoint.known_peer(node).ok_or(Errno::NodeGone)?.outflows;
            if !is_delivered {
                outflows.submit(flow, buffer)?;
                queued = cost;
            }
            outflows.spend(flow, cost);
            stats.messages_sent = stats.messages_sent.wrapping_add(count as u64);
            Ok(count)
        });
        ports.recharge_outbound(flow.from, set_aside, queued);
        outcome
    }

    pub(super) fn end_read(
        &mut self,
        now: Instant,
        port: u32,
        pending: PendingRead,
        portion: Portion,
    ) {
        if let (Some(charge), Some(endpoint)) =
            (self.ports.end_read(port, pending, portion), &mut self.endpoint)
        {
            endpoint.handle_read(now, port, charge, &mut self.ports);
        }
    }
}
