//! The sending ends of the flows to one node.
//!
//! A message is accepted only against credit, which is memory that the receiver has set aside. So
//! all that is queued here drains at the channel's speed, whether or not anyone reads it.

use super::inbox::delivery;
use super::limits::{BASE_WINDOW, FULL_WINDOW, RESERVE_PARTS};
use super::ports::Ports;
use super::shares;
use crate::errno::Errno;
use crate::host::List;
use crate::map::Map;
use crate::queue::Queue;
use crate::uapi::{self, Address};
use crate::wire::data::{Flow, Record, RECORD_HEADER_BYTES};
use crate::wire::{Reader, Writer};

/// A fragment smaller than this waits for the next segment.
const MIN_FRAGMENT: usize = 64;

/// One large message, or several small ones, each after its 16-bit length.
pub(super) struct Parcel {
    pub(super) bytes: List<u8>,
    pub(super) bundled: bool,
    pub(super) cost: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Unannounced,
    Announced,
    Open,
    /// The answer to OPEN was this `GONE_*`, which the next call collects.
    Refused(u32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Plea {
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
    plea: Plea,
    parcels: Queue<Parcel>,
    /// How much of the first parcel is sent.
    sent: usize,
    /// Whether it was used since the last sweep.
    used: bool,
    /// Whether it has had more than a full window of credit since then.
    hoarding: bool,
    closing: bool,
    in_turn: bool,
}

#[derive(Default)]
pub(super) struct Outflows {
    flows: Map<Flow, Outflow>,
    /// The flows that have something to say, which take turns. It has room for all.
    turns: Queue<Flow>,
    /// The bytes that wait.
    backlog: usize,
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
        !self.turns.is_empty()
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

    /// Starts a flow.
    pub(super) fn announce(
        &mut self,
        flow: Flow,
        serial: u64,
        quota: usize,
        is_reserved: bool,
    ) -> Result<(), Errno> {
        if self.flows.len() >= quota {
            return Err(Errno::TooManyPeers);
        }
        self.turns.reserve(self.flows.len().saturating_add(1))?;
        let outflow = Outflow {
            serial,
            is_reserved,
            stage: Stage::Unannounced,
            credit: 0,
            plea: Plea::None,
            parcels: Queue::default(),
            sent: 0,
            used: true,
            hoarding: false,
            closing: false,
            in_turn: false,
        };
        self.flows.insert(flow, outflow)?;
        self.give_turn(flow);
        Ok(())
    }

    /// The serial and credit of a flow that is known to be open.
    pub(super) fn established(&mut self, flow: Flow) -> Result<(u64, usize), Errno> {
        let outflow = self.flows.get_mut(flow).ok_or(Errno::PortClosed)?;
        outflow.used = true;
        if let Plea::Return(spare) = outflow.plea {
            // The receiver has not heard of it yet, so it can be taken back.
            (outflow.credit, outflow.plea) = (outflow.credit.saturating_add(spare), Plea::None);
        }
        match outflow.stage {
            Stage::Open => Ok((outflow.serial, outflow.credit)),
            Stage::Unannounced | Stage::Announced => Err(Errno::WouldBlock),
            Stage::Refused(reason) => {
                self.remove(flow);
                Err(refusal(reason))
            }
        }
    }

    /// Asks for the flow's credit to reach `credit`.
    pub(super) fn want(&mut self, flow: Flow, credit: usize) {
        let Some(outflow) = self.flows.get_mut(flow) else { return };
        outflow.plea = match outflow.plea {
            Plea::Wanted(asked) if asked <= credit => return,
            Plea::Want(asked) => Plea::Want(asked.min(credit)),
            _ => Plea::Want(credit),
        };
        self.give_turn(flow);
    }

    /// Sets credit aside for messages that are being copied.
    pub(super) fn spend(&mut self, flow: Flow, cost: usize) {
        if let Some(outflow) = self.flows.get_mut(flow) {
            outflow.credit = outflow.credit.saturating_sub(cost);
            outflow.hoarding &= outflow.credit > FULL_WINDOW;
        }
    }

    /// Queues a parcel for which `spent` was set aside, and gives back the rest.
    pub(super) fn submit<T>(
        &mut self,
        flow: Flow,
        serial: u64,
        spent: usize,
        parcel: Option<Parcel>,
        ports: &mut Ports<T>,
    ) -> Result<(), Errno> {
        let outflow =
            self.flows.get_mut(flow).filter(|it| it.serial == serial).ok_or(Errno::PortClosed)?;
        outflow.credit = outflow.credit.saturating_add(spent);
        if matches!(outflow.plea, Plea::Want(_) | Plea::Wanted(_)) {
            // Another thread asked while this one held credit that the receiver counted as unspent.
            outflow.plea = Plea::None;
            ports.unblock(flow.from);
        }
        if let Some(parcel) = parcel {
            let (cost, length) = (parcel.cost, parcel.bytes.len());
            outflow.parcels.push(parcel)?;
            outflow.credit = outflow.credit.saturating_sub(cost);
            self.backlog = self.backlog.saturating_add(length);
            self.give_turn(flow);
        }
        Ok(())
    }

    pub(super) fn handle_grant<T>(&mut self, flow: Flow, credit: usize, ports: &mut Ports<T>) {
        let Some(outflow) = self.flows.get_mut(flow) else { return };
        if matches!(outflow.stage, Stage::Announced | Stage::Open) {
            (outflow.stage, outflow.used) = (Stage::Open, true);
            outflow.credit = outflow.credit.saturating_add(credit);
            // Whoever is still short asks again.
            if matches!(outflow.plea, Plea::Want(_) | Plea::Wanted(_)) {
                outflow.plea = Plea::None;
            }
            ports.unblock(flow.from);
        }
    }

    /// The flow's destination, on the node at `there`, is gone. Says whether that ends a flow whose
    /// own port is gone too.
    pub(super) fn handle_reset<T>(
        &mut self,
        flow: Flow,
        there: Address,
        reason: u32,
        ports: &mut Ports<T>,
    ) -> bool {
        match self.flows.get_mut(flow) {
            Some(outflow) if outflow.stage == Stage::Announced && !outflow.closing => {
                (outflow.stage, outflow.used) = (Stage::Refused(reason), true);
                ports.unblock(flow.from);
                false
            }
            Some(Outflow { stage: Stage::Announced | Stage::Open, .. }) => {
                let ended = self.remove(flow).inspect(|it| it.abandon(flow, there, reason, ports));
                ended.is_some_and(|it| it.closing)
            }
            _ => false,
        }
    }

    /// The node at `there` has left the view.
    pub(super) fn abandon<T>(&self, there: Address, ports: &mut Ports<T>) {
        for (flow, outflow) in self.flows.iter() {
            outflow.abandon(flow, there, uapi::GONE_NODE_LEFT, ports);
        }
    }

    /// Ends the flows of a port, after what they hold.
    pub(super) fn close(&mut self, port: u32) {
        for (flow, outflow) in self.flows.iter_mut().filter(|(flow, _)| flow.from == port) {
            outflow.closing = true;
            outflow.take_turn(flow, &mut self.turns);
        }
    }

    /// Gives back credit that lies unused, and forgets refusals that nobody collected. Says
    /// whether another sweep may find more.
    pub(super) fn sweep<T>(&mut self, ports: &mut Ports<T>) -> bool {
        let mut again = false;
        self.flows.retain(|flow, outflow| {
            let idle = !core::mem::take(&mut outflow.used);
            let hoarded = core::mem::replace(&mut outflow.hoarding, outflow.credit > FULL_WINDOW);
            let keep = if idle { BASE_WINDOW } else { FULL_WINDOW };
            let spare = outflow.credit.saturating_sub(keep);
            if (idle || hoarded)
                && spare > 0
                && matches!(outflow.plea, Plea::None | Plea::Wanted(_))
            {
                if outflow.plea != Plea::None {
                    ports.unblock(flow.from);
                }
                (outflow.credit, outflow.plea, outflow.hoarding) =
                    (keep, Plea::Return(spare), false);
                outflow.take_turn(flow, &mut self.turns);
            }
            let refused = matches!(outflow.stage, Stage::Refused(_));
            again |= outflow.credit > BASE_WINDOW || (refused && !idle);
            !(refused && idle && !outflow.in_turn)
        });
        again
    }

    /// Fills a segment. Says whether a flow has ended.
    pub(super) fn write<T>(&mut self, writer: &mut Writer<'_>, ports: &mut Ports<T>) -> bool {
        let mut ended = false;
        while let Some(flow) = self.turns.pop() {
            let Some(outflow) = self.flows.get_mut(flow) else { continue };
            outflow.in_turn = false;
            if !outflow.write(flow, writer, &mut self.backlog, ports) {
                outflow.take_turn(flow, &mut self.turns);
                break;
            }
            if outflow.closing {
                self.flows.remove(flow);
                ended = true;
            }
        }
        ended
    }

    fn of_port(&self, port: u32) -> impl Iterator<Item = (Flow, &Outflow)> {
        self.flows.from(Flow { from: port, to: 0 }).take_while(move |(flow, _)| flow.from == port)
    }

    fn give_turn(&mut self, flow: Flow) {
        if let Some(outflow) = self.flows.get_mut(flow) {
            outflow.take_turn(flow, &mut self.turns);
        }
    }

    fn remove(&mut self, flow: Flow) -> Option<Outflow> {
        let outflow = self.flows.remove(flow)?;
        self.turns.retain(|&other| other != flow);
        let queued = outflow.parcels.iter().map(|it| it.bytes.len()).fold(0, usize::saturating_add);
        self.backlog = self.backlog.saturating_add(outflow.sent).saturating_sub(queued);
        Some(outflow)
    }
}

impl Outflow {
    fn take_turn(&mut self, flow: Flow, turns: &mut Queue<Flow>) {
        if !core::mem::replace(&mut self.in_turn, true) {
            // It cannot fail: `announce` reserved the room.
            let _ = turns.push(flow);
        }
    }

    fn abandon<T>(&self, flow: Flow, there: Address, reason: u32, ports: &mut Ports<T>) {
        let cost = self.parcels.iter().map(|parcel| parcel.cost).fold(0, usize::saturating_add);
        ports.recharge_outbound(flow.from, cost, 0);
        if self.stage == Stage::Open {
            ports.notify(
                flow.from,
                delivery(uapi::DELIVERY_GONE, Address { port: flow.to, ..there }, reason),
            );
        }
        ports.unblock(flow.from);
    }

    /// Writes what the flow has to say, and says whether all of it fitted.
    fn write<T>(
        &mut self,
        flow: Flow,
        writer: &mut Writer<'_>,
        backlog: &mut usize,
        ports: &mut Ports<T>,
    ) -> bool {
        if self.stage == Stage::Unannounced {
            if !writer.try_put(&Record::Open { flow }) {
                return false;
            }
            self.stage = Stage::Announced;
        }
        while let Some(parcel) = self.parcels.get(0) {
            let Some(written) = parcel.write(self.sent, flow, writer) else { return false };
            *backlog = backlog.saturating_sub(written);
            self.sent = self.sent.saturating_add(written);
            if self.sent >= parcel.bytes.len() {
                ports.recharge_outbound(flow.from, parcel.cost, 0);
                self.parcels.pop();
                self.sent = 0;
            }
        }
        self.parcels.shrink(16);
        let (record, plea) = match self.plea {
            _ if self.closing => (Record::Close { flow }, Plea::None),
            Plea::Want(credit) => {
                (Record::Want { flow, credit: credit as u32 }, Plea::Wanted(credit))
            }
            Plea::Return(credit) => (Record::Return { flow, credit: credit as u32 }, Plea::None),
            Plea::None | Plea::Wanted(_) => return true,
        };
        let fitted = writer.try_put(&record);
        if fitted {
            self.plea = plea;
        }
        fitted
    }
}

impl Parcel {
    /// Writes one record of the bytes after `sent`, and returns how many it holds.
    fn write(&self, sent: usize, flow: Flow, writer: &mut Writer<'_>) -> Option<usize> {
        let (rest, room) =
            (self.bytes.get(sent..)?, writer.room().checked_sub(RECORD_HEADER_BYTES)?);
        let mut part = rest.get(..room).unwrap_or(rest);
        if self.bundled {
            let mut whole = Reader(part);
            let mut length = 0;
            while whole.get::<&[u8]>().is_ok() {
                length = part.len().saturating_sub(whole.0.len());
            }
            part = part.get(..length).filter(|part| !part.is_empty())?;
            writer.put(&Record::Messages { flow, bundle: part });
        } else if part.len() >= rest.len().min(MIN_FRAGMENT) {
            writer.put(&Record::Fragment { flow, total: self.bytes.len() as u32, bytes: part });
        } else {
            return None;
        }
        Some(part.len())
    }
}
