//! The sending ends of the flows to one node.
//!
//! A message is accepted only against credit, which is memory that the receiver has set aside. So
//! all that is queued here drains at the channel's speed, whether or not anyone reads it.

use super::inbox::delivery;
use super::limits::{BASE_WINDOW, FULL_WINDOW, RESERVE_PARTS};
use super::ports::Ports;
use super::records::Packer;
use super::send_buffer::SendBuffer;
use super::shares;
use crate::errno::Errno;
use crate::map::Map;
use crate::queue::Queue;
use crate::uapi::{self, Address};
use crate::wire::data::{Flow, Record};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    OpenDue,
    OpenSent,
    Open,
    /// The answer to OPEN was this `GONE_*`, which the next call collects.
    Refused(u32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CreditRequest {
    None,
    /// WANT is to be sent, once the receiver has all that was sent before.
    Want(usize),
    /// It was sent, for this much.
    Wanted(usize),
    Return(usize),
}

struct Outflow {
    /// It tells this flow from an earlier one between the same ends.
    serial: u64,
    is_reserved: bool,
    stage: Stage,
    credit: usize,
    /// What its port has been lent beyond that.
    lent: usize,
    credit_request: CreditRequest,
    buffers: Queue<SendBuffer>,
    /// How much of the first buffer is sent.
    sent: usize,
    /// Whether it was used since the last sweep.
    used: bool,
    /// Whether it has had more than a full window of credit since then.
    has_excess: bool,
    closing: bool,
    is_ready: bool,
}

#[derive(Default)]
pub(super) struct Outflows {
    flows: Map<Flow, Outflow>,
    /// The flows that have a record to send, which take turns. It has room for all.
    ready: Queue<Flow>,
    /// The bytes that wait.
    backlog: usize,
    pinned: Queue<Pinned>,
}

/// A buffer that is sent, and stays charged to its port while segments refer to it.
struct Pinned {
    /// The sequence number of the last of them.
    until: u32,
    port: u32,
    cost: usize,
}

/// The error for sending to a port that is gone for `reason`.
pub(super) fn refusal(reason: u32) -> Errno {
    match reason {
        uapi::GONE_NODE_LEFT => Errno::NodeGone,
        uapi::GONE_BUSY => Errno::TooManyPeers,
        _ => Errno::PortClosed,
    }
}

impl Outflows {
    pub(super) fn has_records(&self) -> bool {
        !self.ready.is_empty()
    }

    pub(super) fn backlog(&self) -> usize {
        self.backlog
    }

    pub(super) fn contains(&self, flow: Flow) -> bool {
        self.flows.get(flow).is_some()
    }

    /// Whether `port` has ended but still has a flow here, and so maybe messages.
    pub(super) fn is_draining(&self, port: u32) -> bool {
        self.of_port(port).any(|(_, outflow)| outflow.closing)
    }

    /// Whether `port` may start a flow from the reserve of the `quota`, or else from the rest. Of that
    /// a port may have a quarter of the `quota`.
    pub(super) fn has_room_for<T>(
        &self,
        port: u32,
        quota: usize,
        is_reserved: bool,
        ports: &Ports<T>,
    ) -> bool {
        let Some(caller) = ports.opener(port) else { return false };
        let reserve = quota / RESERVE_PARTS;
        let limit = if is_reserved { reserve } else { quota.saturating_sub(reserve) };
        if !is_reserved && self.of_port(port).count() >= quota / 4 {
            return false;
        } else if self.flows.len() < limit / 2 {
            return true;
        }
        let pool = || self.flows.iter().filter(|(_, it)| it.is_reserved == is_reserved);
        let is_own = |flow: Flow| ports.opener(flow.from).is_some_and(|it| it.uid == caller.uid);
        let own = || pool().filter(|&(flow, _)| is_own(flow)).count();
        shares::room(caller, limit, pool().count(), 1, own) > 0
    }

    /// Whether the flow has nothing that waits to be sent.
    pub(super) fn is_idle(&self, flow: Flow) -> bool {
        self.flows.get(flow).is_some_and(|it| !it.is_ready)
    }

    /// Starts a flow.
    pub(super) fn open(
        &mut self,
        flow: Flow,
        serial: u64,
        quota: usize,
        is_reserved: bool,
    ) -> Result<(), Errno> {
        if self.flows.len() >= quota {
            return Err(Errno::TooManyPeers);
        }
        self.ready.reserve(self.flows.len().saturating_add(1))?;
        let outflow = Outflow {
            serial,
            is_reserved,
            stage: Stage::OpenDue,
            credit: 0,
            lent: 0,
            credit_request: CreditRequest::None,
            buffers: Queue::default(),
            sent: 0,
            used: true,
            has_excess: false,
            closing: false,
            is_ready: false,
        };
        self.flows.insert(flow, outflow)?;
        self.schedule(flow);
        Ok(())
    }

    /// The serial and credit of a flow that is known to be open.
    pub(super) fn established(&mut self, flow: Flow) -> Result<(u64, usize), Errno> {
        let outflow = self.flows.get_mut(flow).ok_or(Errno::PortClosed)?;
        outflow.used = true;
        if let CreditRequest::Return(spare) = outflow.credit_request {
            // The receiver has not heard of it yet, so it can be taken back.
            (outflow.credit, outflow.credit_request) =
                (outflow.credit.saturating_add(spare), CreditRequest::None);
        }
        match outflow.stage {
            Stage::Open => Ok((outflow.serial, outflow.credit)),
            Stage::OpenDue | Stage::OpenSent => Err(Errno::WouldBlock),
            Stage::Refused(reason) => {
                self.remove(flow);
                Err(refusal(reason))
            }
        }
    }

    /// Asks for the flow's credit to reach `credit`.
    pub(super) fn want(&mut self, flow: Flow, credit: usize) {
        let Some(outflow) = self.flows.get_mut(flow) else { return };
        outflow.credit_request = match outflow.credit_request {
            CreditRequest::Wanted(asked) if asked <= credit => return,
            CreditRequest::Want(asked) => CreditRequest::Want(asked.min(credit)),
            _ => CreditRequest::Want(credit),
        };
        self.schedule(flow);
    }

    /// Sets credit aside for messages that are being copied.
    pub(super) fn spend(&mut self, flow: Flow, cost: usize) {
        if let Some(outflow) = self.flows.get_mut(flow) {
            outflow.credit = outflow.credit.saturating_sub(cost);
            outflow.has_excess &= outflow.credit > FULL_WINDOW;
        }
    }

    /// Gives back credit that was set aside and is not needed. It fails if the flow has ended.
    pub(super) fn refund<T>(
        &mut self,
        flow: Flow,
        serial: u64,
        unspent: usize,
        ports: &mut Ports<T>,
    ) -> Result<(), Errno> {
        let outflow =
            self.flows.get_mut(flow).filter(|it| it.serial == serial).ok_or(Errno::PortClosed)?;
        outflow.credit = outflow.credit.saturating_add(unspent);
        if matches!(outflow.credit_request, CreditRequest::Want(_) | CreditRequest::Wanted(_)) {
            // Another thread asked while this one held credit that the receiver counted as unspent.
            outflow.credit_request = CreditRequest::None;
            ports.unblock(flow.from);
        }
        Ok(())
    }

    /// Queues a buffer that has been paid for.
    pub(super) fn submit(&mut self, flow: Flow, buffer: SendBuffer) -> Result<(), Errno> {
        let (outflow, length) = (self.flows.get_mut(flow), buffer.bytes.len());
        outflow.ok_or(Errno::PortClosed)?.buffers.push(buffer)?;
        self.backlog = self.backlog.saturating_add(length);
        self.schedule(flow);
        Ok(())
    }

    /// Lends up to `most` of an open flow's credit, unless a sender is waiting for more.
    pub(super) fn lend(&mut self, flow: Flow, most: usize) -> Option<usize> {
        let outflow = self.flows.get_mut(flow).filter(|it| it.stage == Stage::Open)?;
        let is_free = outflow.credit_request == CreditRequest::None;
        let amount = if is_free { outflow.credit.min(most) } else { 0 };
        outflow.lent = outflow.lent.saturating_add(amount);
        self.spend(flow, amount);
        Some(amount)
    }

    /// Sets some of what was lent aside for messages, and returns the flow's serial.
    pub(super) fn spend_loan(&mut self, flow: Flow, cost: usize) -> Option<u64> {
        let outflow = self.flows.get_mut(flow)?;
        (outflow.lent, outflow.used) = (outflow.lent.checked_sub(cost)?, true);
        Some(outflow.serial)
    }

    pub(super) fn repay(&mut self, flow: Flow, amount: usize) {
        let Some(outflow) = self.flows.get_mut(flow) else { return };
        outflow.credit = outflow.credit.saturating_add(amount.min(outflow.lent));
        outflow.lent = outflow.lent.saturating_sub(amount);
        if outflow.closing {
            outflow.enqueue(flow, &mut self.ready);
        }
    }

    pub(super) fn cancel_loans(&mut self, flow: Flow) {
        self.repay(flow, usize::MAX);
    }

    /// Ends the charges for the buffers that no segment refers to any more.
    pub(super) fn release<T>(
        &mut self,
        is_acknowledged: impl Fn(u32) -> bool,
        ports: &mut Ports<T>,
    ) {
        while self.pinned.get(0).is_some_and(|it| is_acknowledged(it.until)) {
            self.pinned.pop().inspect(|it| ports.recharge_outbound(it.port, it.cost, 0));
        }
    }

    pub(super) fn handle_grant<T>(&mut self, flow: Flow, credit: usize, ports: &mut Ports<T>) {
        let Some(outflow) = self.flows.get_mut(flow) else { return };
        if matches!(outflow.stage, Stage::OpenSent | Stage::Open) {
            (outflow.stage, outflow.used) = (Stage::Open, true);
            outflow.credit = outflow.credit.saturating_add(credit);
            // Whoever is still short asks again.
            if matches!(outflow.credit_request, CreditRequest::Want(_) | CreditRequest::Wanted(_)) {
                outflow.credit_request = CreditRequest::None;
            }
            ports.unblock(flow.from);
        }
    }

    /// The flow's destination, on the node at `remote`, is gone. Says whether that ends a flow whose
    /// own port is gone too.
    pub(super) fn handle_reset<T>(
        &mut self,
        flow: Flow,
        remote: Address,
        reason: u32,
        ports: &mut Ports<T>,
    ) -> bool {
        match self.flows.get_mut(flow) {
            Some(outflow) if outflow.stage == Stage::OpenSent && !outflow.closing => {
                (outflow.stage, outflow.used) = (Stage::Refused(reason), true);
                ports.unblock(flow.from);
                false
            }
            Some(Outflow { stage: Stage::OpenSent | Stage::Open, .. }) => {
                let ended = self.remove(flow).inspect(|it| it.abandon(flow, remote, reason, ports));
                ended.is_some_and(|it| it.closing)
            }
            _ => false,
        }
    }

    /// The node at `remote` has left the view.
    pub(super) fn abandon<T>(&self, remote: Address, ports: &mut Ports<T>) {
        for (flow, outflow) in self.flows.iter() {
            outflow.abandon(flow, remote, uapi::GONE_NODE_LEFT, ports);
        }
        self.pinned.iter().for_each(|it| ports.recharge_outbound(it.port, it.cost, 0));
    }

    /// Ends the flows of a port, after what they hold.
    pub(super) fn close(&mut self, port: u32) {
        for (flow, outflow) in self.flows.iter_mut().filter(|(flow, _)| flow.from == port) {
            outflow.closing = true;
            outflow.enqueue(flow, &mut self.ready);
        }
    }

    /// Gives back credit that lies unused, and forgets refusals that nobody collected. Says
    /// whether another sweep may find more.
    pub(super) fn sweep<T>(&mut self, ports: &mut Ports<T>) -> bool {
        let mut again = false;
        self.flows.retain(|flow, outflow| {
            let idle = !core::mem::take(&mut outflow.used);
            let had_excess =
                core::mem::replace(&mut outflow.has_excess, outflow.credit > FULL_WINDOW);
            let keep = if idle { BASE_WINDOW } else { FULL_WINDOW };
            let spare = outflow.credit.saturating_sub(keep);
            if (idle || had_excess)
                && spare > 0
                && matches!(outflow.credit_request, CreditRequest::None | CreditRequest::Wanted(_))
            {
                if outflow.credit_request != CreditRequest::None {
                    ports.unblock(flow.from);
                }
                (outflow.credit, outflow.credit_request, outflow.has_excess) =
                    (keep, CreditRequest::Return(spare), false);
                outflow.enqueue(flow, &mut self.ready);
            }
            let refused = matches!(outflow.stage, Stage::Refused(_));
            again |= outflow.credit > BASE_WINDOW || (refused && !idle);
            !(refused && idle && !outflow.is_ready)
        });
        again
    }

    /// Fills the segment with this `sequence` number. Says whether a flow has ended.
    pub(super) fn write<T>(
        &mut self,
        packer: &mut Packer<'_>,
        sequence: u32,
        ports: &mut Ports<T>,
    ) -> bool {
        let mut ended = false;
        while let Some(flow) = self.ready.pop() {
            let Some(outflow) = self.flows.get_mut(flow) else { continue };
            outflow.is_ready = false;
            // A buffer that fits in one segment counts among the frames that are kept.
            let retire = |buffer: SendBuffer, was_split: bool| {
                let (port, cost) = (flow.from, buffer.cost);
                if !was_split || self.pinned.push(Pinned { until: sequence, port, cost }).is_err() {
                    ports.recharge_outbound(port, cost, 0);
                }
            };
            if !outflow.write(flow, packer, &mut self.backlog, retire) {
                outflow.enqueue(flow, &mut self.ready);
                break;
            }
            if outflow.is_ending() {
                self.flows.remove(flow);
                ended = true;
            }
        }
        ended
    }

    fn of_port(&self, port: u32) -> impl Iterator<Item = (Flow, &Outflow)> {
        self.flows.from(Flow { from: port, to: 0 }).take_while(move |(flow, _)| flow.from == port)
    }

    fn schedule(&mut self, flow: Flow) {
        if let Some(outflow) = self.flows.get_mut(flow) {
            outflow.enqueue(flow, &mut self.ready);
        }
    }

    fn remove(&mut self, flow: Flow) -> Option<Outflow> {
        let outflow = self.flows.remove(flow)?;
        self.ready.retain(|&other| other != flow);
        let queued = outflow.buffers.iter().map(|it| it.bytes.len()).fold(0, usize::saturating_add);
        self.backlog = self.backlog.saturating_add(outflow.sent).saturating_sub(queued);
        Some(outflow)
    }
}

impl Outflow {
    fn enqueue(&mut self, flow: Flow, ready: &mut Queue<Flow>) {
        if !core::mem::replace(&mut self.is_ready, true) {
            // It cannot fail: `open` reserved the room.
            let _ = ready.push(flow);
        }
    }

    fn abandon<T>(&self, flow: Flow, remote: Address, reason: u32, ports: &mut Ports<T>) {
        let cost = self.buffers.iter().map(|buffer| buffer.cost).fold(0, usize::saturating_add);
        ports.recharge_outbound(flow.from, cost, 0);
        if self.stage == Stage::Open {
            ports.notify(
                flow.from,
                delivery(uapi::DELIVERY_GONE, Address { port: flow.to, ..remote }, reason),
            );
        }
        ports.unblock(flow.from);
    }

    /// Whether its port is gone, and can have accepted no more messages.
    fn is_ending(&self) -> bool {
        self.closing && self.lent == 0
    }

    /// Writes the flow's records, and says whether all of it fitted. `retire` gets each buffer that is
    /// sent, and whether earlier segments have parts of it.
    fn write(
        &mut self,
        flow: Flow,
        packer: &mut Packer<'_>,
        backlog: &mut usize,
        mut retire: impl FnMut(SendBuffer, bool),
    ) -> bool {
        if self.stage == Stage::OpenDue {
            if !packer.writer().try_put(&Record::Open { flow }) {
                return false;
            }
            self.stage = Stage::OpenSent;
        }
        while let Some(buffer) = self.buffers.get(0) {
            let Some(part) = buffer.part(self.sent, flow, packer.room()) else { return false };
            let (range, length) = (part.range.clone(), buffer.bytes.len());
            packer.push(part);
            (*backlog, self.sent) = (backlog.saturating_sub(range.len()), range.end);
            if self.sent >= length {
                self.buffers.pop().into_iter().for_each(|it| retire(it, range.start > 0));
                self.sent = 0;
            }
        }
        self.buffers.shrink(16);
        let (record, credit_request) = match self.credit_request {
            _ if self.is_ending() => (Record::Close { flow }, CreditRequest::None),
            CreditRequest::Want(credit) => {
                (Record::Want { flow, credit: credit as u32 }, CreditRequest::Wanted(credit))
            }
            CreditRequest::Return(credit) => {
                (Record::Return { flow, credit: credit as u32 }, CreditRequest::None)
            }
            CreditRequest::None | CreditRequest::Wanted(_) => return true,
        };
        let fitted = packer.writer().try_put(&record);
        if fitted {
            self.credit_request = credit_request;
        }
        fitted
    }
}
