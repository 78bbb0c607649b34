//! The receiving ends of the flows from one node: they reassemble messages, and grant credit as
//! their ports' memory allows.

use super::inbox::{begin_message, delivered_size, end_message, Charge};
use super::limits::{self, cost, BASE_WINDOW, FULL_WINDOW};
use super::ports::Ports;
use super::Fault;
use crate::host::List;
use crate::map::Map;
use crate::node::NodeId;
use crate::queue::Queue;
use crate::uapi::{self, Address};
use crate::wire::data::{Flow, Record};
use crate::wire::{Reader, Writer};

#[derive(Default)]
struct Inflow {
    /// The number of the port that reads it.
    port: u32,
    /// The `GONE_*` that is to end it.
    reset: Option<u32>,
    /// What the sender may still send, as far as is known here.
    credit: usize,
    /// The part of that which the sender has yet to be told of.
    unadvertised: usize,
    /// The cost of its unread messages, and of the one that is arriving.
    queued: usize,
    /// The credit that the sender waits for.
    wanted: usize,
    /// Whether it has run short, or has come close, since it was last idle.
    busy: bool,
    /// The message that is arriving, and how many of its bytes have yet to.
    partial: List<u8>,
    missing: usize,
    is_waiting: bool,
    is_ready: bool,
}

pub(super) struct Inflows {
    node: NodeId,
    /// The sending node's address, with no port.
    remote: Address,
    flows: Map<Flow, Inflow>,
    /// The flows that have a record to send. It has room for all.
    ready: Queue<Flow>,
}

impl Inflows {
    pub(super) fn new(node: NodeId, remote: Address) -> Self {
        Self { node, remote, flows: Map::default(), ready: Queue::default() }
    }

    pub(super) fn has_records(&self) -> bool {
        !self.ready.is_empty()
    }

    /// `shares_group` says whether a port of this node shares a group with the sender.
    pub(super) fn handle_open<T>(
        &mut self,
        flow: Flow,
        quota: usize,
        shares_group: impl FnOnce(u32) -> bool,
        ports: &mut Ports<T>,
    ) -> Result<(), Fault> {
        if self.flows.len() >= quota || self.flows.get(flow).is_some() {
            return Err(Fault::Violation);
        }
        self.ready.reserve(self.flows.len().saturating_add(1))?;
        self.flows.reserve(1)?;
        let number = ports.resolve(flow.to).unwrap_or(0);
        let room = (ports.fits(number, BASE_WINDOW, limits::INBOUND)
            && ports.open_port(number).is_some_and(|port| port.inflows < limits::PORT_FLOWS))
            || (ports.fits_reserve(number) && shares_group(number));
        let mut inflow = match ports.open_port(number) {
            Some(port) if room => {
                port.waiting.reserve(port.inflows.saturating_add(1))?;
                port.inflows = port.inflows.saturating_add(1);
                ports.recharge(number, 0, BASE_WINDOW);
                Inflow {
                    port: number,
                    credit: BASE_WINDOW,
                    unadvertised: BASE_WINDOW,
                    ..Inflow::default()
                }
            }
            Some(_) => Inflow { reset: Some(uapi::GONE_BUSY), ..Inflow::default() },
            None => Inflow { reset: Some(uapi::GONE_CLOSED), ..Inflow::default() },
        };
        inflow.enqueue(flow, &mut self.ready);
        Ok(self.flows.insert(flow, inflow)?)
    }

    /// Delivers small messages, and returns how many.
    pub(super) fn handle_messages<T>(
        &mut self,
        flow: Flow,
        bundle: &[u8],
        ports: &mut Ports<T>,
    ) -> Result<u64, Fault> {
        let inflow = self.flows.get_mut(flow).filter(|it| it.reset.is_none());
        let Some(inflow) = inflow else { return Ok(0) };
        let (mut reader, mut count, mut size, mut total) = (Reader(bundle), 0u64, 0usize, 0usize);
        while !reader.0.is_empty() {
            let length = reader.get::<&[u8]>()?.len();
            count = count.saturating_add(1);
            (size, total) =
                (size.saturating_add(delivered_size(length)), total.saturating_add(cost(length)));
        }
        let credit = inflow.credit.checked_sub(total).filter(|_| count > 0 && inflow.missing == 0);
        let credit = credit.ok_or(Fault::Violation)?;

        let (from, mut reader) = (Address { port: flow.from, ..self.remote }, Reader(bundle));
        let fill = |buffer: &mut List<u8>| {
            while let Ok(message) = reader.get::<&[u8]>() {
                begin_message(buffer, from, message.len() as u32)?;
                buffer.append(message)?;
                end_message(buffer)?;
            }
            Ok(())
        };
        let charge = Charge { node: self.node, flow, cost: total };
        ports.deliver(inflow.port, charge, |inbox| inbox.push_bundle(charge, size, fill))?;
        (inflow.credit, inflow.queued) = (credit, inflow.queued.saturating_add(total));
        Ok(count)
    }

    /// Adds to a large message, and returns 1 if that delivers it.
    pub(super) fn handle_fragment<T>(
        &mut self,
        flow: Flow,
        total: u32,
        bytes: &[u8],
        ports: &mut Ports<T>,
    ) -> Result<u64, Fault> {
        let Some(inflow) = self.flows.get_mut(flow) else { return Ok(0) };
        let Some(port) = ports.open_port(inflow.port) else { return Ok(0) };
        let length = total as usize;
        port.inbox.reserve()?;
        if inflow.partial.is_empty() {
            let credit = inflow.credit.checked_sub(cost(length)).ok_or(Fault::Violation)?;
            inflow.partial.reserve(delivered_size(length))?;
            begin_message(&mut inflow.partial, Address { port: flow.from, ..self.remote }, total)?;
            (inflow.credit, inflow.queued) = (credit, inflow.queued.saturating_add(cost(length)));
            inflow.missing = length;
        }
        if inflow.arriving() != length {
            return Err(Fault::Violation);
        }
        inflow.missing = inflow.missing.checked_sub(bytes.len()).ok_or(Fault::Violation)?;
        inflow.partial.append(bytes)?;
        if inflow.missing > 0 {
            return Ok(0);
        }
        end_message(&mut inflow.partial)?;
        let charge = Charge { node: self.node, flow, cost: cost(length) };
        let message = core::mem::take(&mut inflow.partial);
        ports.deliver(inflow.port, charge, |inbox| inbox.push_messages(charge, message))?;
        Ok(1)
    }

    /// Returns the flow's port, whose wait queue may have grown.
    pub(super) fn handle_want<T>(
        &mut self,
        flow: Flow,
        credit: usize,
        ports: &mut Ports<T>,
    ) -> Option<u32> {
        let inflow = self.flows.get_mut(flow)?;
        // Credit that is on its way wakes the sender anyway.
        if credit > inflow.credit {
            inflow.wanted = credit.min(cost(uapi::MAX_MESSAGE_BYTES as usize));
        }
        inflow.busy = true;
        self.top_up(flow, ports)
    }

    /// Returns the flow's port, which has more memory now.
    pub(super) fn handle_return<T>(
        &mut self,
        flow: Flow,
        credit: usize,
        ports: &mut Ports<T>,
    ) -> Option<u32> {
        let inflow = self.flows.get_mut(flow)?;
        inflow.adjust(ports, |it| it.credit = it.credit.saturating_sub(credit));
        inflow.busy = false;
        self.top_up(flow, ports)
    }

    /// Returns the flow's port, which has more memory now.
    pub(super) fn handle_close<T>(&mut self, flow: Flow, ports: &mut Ports<T>) -> Option<u32> {
        let inflow = self.flows.remove(flow)?;
        self.ready.retain(|&other| other != flow);
        inflow.release_charge(ports);
        ports.open_port(inflow.port)?.waiting.retain(|&other| other != (self.node, flow));
        Some(inflow.port)
    }

    /// The sending node has left the view.
    pub(super) fn abandon<T>(&self, ports: &mut Ports<T>) {
        self.flows.iter().for_each(|(_, inflow)| inflow.release_charge(ports));
    }

    /// Some of the flow's messages were read. Says whether the flow is still there.
    pub(super) fn handle_read<T>(
        &mut self,
        flow: Flow,
        port: u32,
        cost: usize,
        ports: &mut Ports<T>,
    ) -> bool {
        let Some(inflow) = self.flows.get_mut(flow).filter(|it| it.port == port) else {
            return false;
        };
        inflow.adjust(ports, |it| it.queued = it.queued.saturating_sub(cost));
        // At that pace it would need a grant for each message.
        inflow.busy |= cost >= BASE_WINDOW / 2;
        self.top_up(flow, ports);
        true
    }

    /// Grants what a flow at the head of its port's wait queue waits for. Says whether it may
    /// leave.
    pub(super) fn serve<T>(&mut self, flow: Flow, ports: &mut Ports<T>) -> bool {
        let Some(inflow) = self.flows.get_mut(flow) else { return true };
        let needed = inflow.wanted.saturating_sub(inflow.credit);
        if !ports.fits(inflow.port, inflow.growth(needed), limits::REQUESTED_CREDIT) {
            return false;
        }
        inflow.grant(needed, ports);
        inflow.enqueue(flow, &mut self.ready);
        inflow.is_waiting = false;
        true
    }

    /// Ends the flows into a port that is gone.
    pub(super) fn reset(&mut self, port: u32, reason: u32) {
        for (flow, inflow) in self.flows.iter_mut().filter(|(_, inflow)| inflow.port == port) {
            (inflow.reset, inflow.partial) = (Some(reason), List::default());
            inflow.enqueue(flow, &mut self.ready);
        }
    }

    /// Schedules again the resets that waited for their ports' last messages.
    pub(super) fn retry_resets(&mut self) {
        for (flow, inflow) in self.flows.iter_mut().filter(|(_, inflow)| inflow.reset.is_some()) {
            inflow.enqueue(flow, &mut self.ready);
        }
    }

    /// Fills a segment. No port is reported gone while it `is_draining`.
    pub(super) fn write(&mut self, writer: &mut Writer<'_>, is_draining: impl Fn(u32) -> bool) {
        while let Some(&flow) = self.ready.get(0) {
            let Some(inflow) = self.flows.get_mut(flow) else { break };
            match inflow.reset {
                // The grant goes first even so: the port was open when it was asked.
                _ if inflow.unadvertised > 0 => {
                    if !writer.try_put(&Record::Grant { flow, credit: inflow.unadvertised as u32 })
                    {
                        break;
                    }
                    inflow.unadvertised = 0;
                    continue;
                }
                // A flow that was refused has no port, but may name one that has just ended.
                Some(reason) if !is_draining(inflow.port) && !is_draining(flow.to) => {
                    if !writer.try_put(&Record::Reset { flow, reason }) {
                        break;
                    }
                    self.flows.remove(flow);
                }
                _ => inflow.is_ready = false,
            }
            self.ready.pop();
        }
    }

    /// Refills the flow's window, or has it wait for more. Returns its port.
    fn top_up<T>(&mut self, flow: Flow, ports: &mut Ports<T>) -> Option<u32> {
        let inflow = self.flows.get_mut(flow).filter(|it| it.reset.is_none())?;
        let held = inflow.credit.saturating_add(inflow.queued);
        let spare = inflow.growth(FULL_WINDOW.saturating_sub(held));
        let has_spare_memory = inflow.busy && ports.fits(inflow.port, spare, limits::EXTRA_CREDIT);
        let window = if has_spare_memory { FULL_WINDOW } else { BASE_WINDOW };
        let free = window.saturating_sub(held);
        // Grants are few and large, unless a small one ends a wait.
        let ends_wait = inflow.wanted > 0 && inflow.credit.saturating_add(free) >= inflow.wanted;
        if free >= window / 2 || (ends_wait && (free >= window / 8 || inflow.queued == 0)) {
            inflow.grant(free, ports);
            inflow.enqueue(flow, &mut self.ready);
        }
        // A flow whose reader is behind gets nothing, however much memory there is.
        if inflow.wanted > 0 && inflow.queued <= FULL_WINDOW / 2 && !inflow.is_waiting {
            inflow.is_waiting =
                ports.open_port(inflow.port)?.waiting.push((self.node, flow)).is_ok();
        }
        Some(inflow.port)
    }
}

impl Inflow {
    /// The memory set aside for it.
    fn charge(&self) -> usize {
        self.credit.saturating_add(self.queued).max(BASE_WINDOW)
    }

    /// What more `credit` would add to that.
    fn growth(&self, credit: usize) -> usize {
        self.credit.saturating_add(self.queued).saturating_add(credit).saturating_sub(self.charge())
    }

    /// The length of the message that is arriving.
    fn arriving(&self) -> usize {
        self.partial.len().saturating_sub(delivered_size(0)).saturating_add(self.missing)
    }

    fn adjust<T>(&mut self, ports: &mut Ports<T>, change: impl FnOnce(&mut Self)) {
        let before = self.charge();
        change(self);
        ports.recharge(self.port, before, self.charge());
    }

    fn grant<T>(&mut self, credit: usize, ports: &mut Ports<T>) {
        self.adjust(ports, |it| it.credit = it.credit.saturating_add(credit));
        self.unadvertised = self.unadvertised.saturating_add(credit);
        if self.credit >= self.wanted {
            self.wanted = 0;
        }
    }

    /// Leaves the port charged only with the flow's unread messages.
    fn release_charge<T>(&self, ports: &mut Ports<T>) {
        let unfinished = if self.partial.is_empty() { 0 } else { cost(self.arriving()) };
        ports.recharge(self.port, self.charge(), self.queued.saturating_sub(unfinished));
        if let Some(port) = ports.open_port(self.port) {
            port.inflows = port.inflows.saturating_sub(1);
        }
    }

    fn enqueue(&mut self, flow: Flow, ready: &mut Queue<Flow>) {
        if !core::mem::replace(&mut self.is_ready, true) {
            // It cannot fail: `handle_open` reserved the room.
            let _ = ready.push(flow);
        }
    }
}
