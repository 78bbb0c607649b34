//! libcpg: process groups. A connection is in at most one.

use std::collections::{BTreeMap, BTreeSet};

use hidra_corosync_core::{Daemon, Event, NodeId, Part, Process, Reason, Request, Ring};
use serde_bytes::Bytes;

use super::handles::Handles;
use super::{Call, Outbox};
use crate::fields::{Error, Result, Writer};
use crate::sys::ClientId;

/// The library has room for no more in its lists.
const MAX_MEMBERS: usize = 128;
const MAX_MESSAGE_BYTES: u32 = 32 << 20;
/// The library sends no more in one part, and has no room for much more in an event.
const MAX_PART_BYTES: u32 = (1 << 20) - 1024;
const WANTS_FIRST_RING: u32 = 1;

mod request {
    pub const JOIN: u32 = 0;
    pub const LEAVE: u32 = 1;
    pub const MULTICAST: u32 = 2;
    pub const MEMBERSHIP: u32 = 3;
    pub const LOCAL_NODE: u32 = 4;
    pub const ITERATE: u32 = 5;
    pub const NEXT: u32 = 6;
    pub const END_ITERATION: u32 = 7;
    pub const FINALIZE: u32 = 8;
    pub const ZERO_COPY: std::ops::RangeInclusive<u32> = 9..=11;
    pub const MULTICAST_PART: u32 = 12;
}

mod response {
    pub const JOIN: u32 = 0;
    pub const LEAVE: u32 = 1;
    pub const MEMBERSHIP: u32 = 3;
    pub const CHANGE: u32 = 4;
    pub const MESSAGE: u32 = 5;
    pub const LOCAL_NODE: u32 = 7;
    pub const ITERATE: u32 = 9;
    pub const NEXT: u32 = 10;
    pub const END_ITERATION: u32 = 11;
    pub const FINALIZE: u32 = 12;
    pub const RING: u32 = 13;
    pub const PART: u32 = 17;
    pub const MULTICAST_PART: u32 = 18;
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Joining,
    Joined,
    Leaving,
}

struct Member {
    group: Vec<u8>,
    pid: u32,
    phase: Phase,
    wants_first_ring: bool,
    /// The length of the message that it sends in parts, and how much of that is left.
    sending: Option<(u32, u32)>,
    /// The senders whose first part it has got. The library would add any other's to a stale buffer.
    receiving: BTreeSet<Process>,
}

enum Scope {
    Names,
    Group(Vec<u8>),
    All,
}

struct Iteration {
    scope: Scope,
    last: Option<(Vec<u8>, Process)>,
}

pub struct Cpg {
    node: NodeId,
    ring: Ring,
    /// All are told of rings, also those that are in no group. Each with whether it has asked for its first.
    clients: BTreeMap<ClientId, bool>,
    members: BTreeMap<ClientId, Member>,
    /// The members whose connections have ended, until their groups have heard of it.
    ended: Vec<(Vec<u8>, u32)>,
    iterations: Handles<Iteration>,
}

impl Cpg {
    pub fn new(daemon: &Daemon) -> Self {
        let (clients, members, ended, iterations) = Default::default();
        Self {
            node: daemon.node(),
            ring: daemon.ring().clone(),
            clients,
            members,
            ended,
            iterations,
        }
    }

    pub fn handle_opened(&mut self, client: ClientId) {
        self.clients.insert(client, false);
    }

    pub(super) fn handle_request(&mut self, mut call: Call) -> Result<Option<Writer>> {
        Ok(Some(match call.kind {
            // Nobody waits for a response, so a bad one is dropped, as by Corosync.
            request::MULTICAST => return Ok(self.multicast(call).ok().and(None)),
            request::MULTICAST_PART => self.multicast_part(call)?,
            request::JOIN => self.join(call)?,
            request::LEAVE => self.leave(call)?,
            request::MEMBERSHIP => {
                let members = Vec::from_iter(
                    call.daemon.groups().members(call.fields.group()?).take(MAX_MEMBERS),
                );
                addresses(Writer::new(response::MEMBERSHIP).count(members.len()), &members, 0)
            }
            request::LOCAL_NODE => Writer::new(response::LOCAL_NODE).u32(self.node),
            request::ITERATE => self.iterate(call)?,
            request::NEXT => self.next(call)?,
            request::END_ITERATION => {
                self.iterations.remove(call.client, call.fields.u64()?)?;
                Writer::new(response::END_ITERATION)
            }
            request::FINALIZE => {
                self.handle_closed(call.daemon, call.client);
                Writer::new(response::FINALIZE)
            }
            kind if request::ZERO_COPY.contains(&kind) => return Err(Error::NotSupported),
            _ => return Err(Error::InvalidParameter),
        }))
    }

    pub fn handle_closed(&mut self, daemon: &mut Daemon, client: ClientId) {
        self.clients.remove(&client);
        self.iterations.remove_all(client);
        if let Some(Member { group, pid, phase, .. }) = self.members.remove(&client) {
            if phase != Phase::Leaving {
                daemon.request(Request::Leave { group: Bytes::new(&group), pid, has_ended: true });
            }
            self.ended.push((group, pid));
        }
    }

    pub fn handle_event(&mut self, event: Event, outbox: &mut Outbox) {
        match event {
            Event::Message { group, from, part, bytes } => {
                self.deliver(group, from, part, bytes, outbox)
            }
            Event::Group { group, members, changed, reason } => {
                self.change(group, members, changed, reason, outbox)
            }
            Event::Ring { ring, .. } => {
                self.ring = ring.clone();
                outbox.notify(self.clients.keys().copied(), ring_event(ring));
            }
            _ => {}
        }
    }

    fn join(&mut self, mut call: Call) -> Result<Writer> {
        let (name, pid, flags) = (call.fields.group()?, call.fields.u32()?, call.fields.u32()?);
        let connected = Vec::from_iter(self.members.values().filter(|it| it.group == name));
        let ended = Vec::from_iter(self.ended.iter().filter(|it| it.0 == name).map(|it| it.1));
        match (self.members.get(&call.client), connected.iter().find(|it| it.pid == pid)) {
            (Some(own), _) if own.phase == Phase::Leaving => return Err(Error::Busy),
            (Some(_), _) => return Err(Error::Exist),
            (_, Some(other)) if other.phase != Phase::Leaving => return Err(Error::Exist),
            (_, other) if other.is_some() || ended.contains(&pid) => return Err(Error::TryAgain),
            _ => {}
        }
        // Rings merge, so each node can count only on its own share of a group.
        if connected.len() + ended.len() >= MAX_MEMBERS / call.settings.hosts().len() {
            return Err(Error::NoResources);
        }
        call.daemon.request(Request::Join { group: Bytes::new(name), pid });
        let member = Member {
            group: name.into(),
            pid,
            phase: Phase::Joining,
            wants_first_ring: flags & WANTS_FIRST_RING != 0
                && self.clients.insert(call.client, true) != Some(true),
            sending: None,
            receiving: BTreeSet::new(),
        };
        self.members.insert(call.client, member);
        Ok(Writer::new(response::JOIN))
    }

    fn leave(&mut self, mut call: Call) -> Result<Writer> {
        let name = call.fields.group()?;
        let member =
            self.sender(call.client).ok().filter(|it| it.group == name).ok_or(Error::NotExist)?;
        if member.phase == Phase::Joining {
            return Err(Error::Busy);
        }
        member.phase = Phase::Leaving;
        call.daemon.request(Request::Leave {
            group: Bytes::new(name),
            pid: member.pid,
            has_ended: false,
        });
        Ok(Writer::new(response::LEAVE))
    }

    fn sender(&mut self, client: ClientId) -> Result<&mut Member> {
        self.members.get_mut(&client).filter(|it| it.phase != Phase::Leaving).ok_or(Error::NotExist)
    }

    fn multicast(&mut self, mut call: Call) -> Result<()> {
        let (_error, _guarantee, length) =
            (call.fields.u32()?, call.fields.u32()?, call.fields.u32()?);
        self.sender(call.client)?.send(&mut call, Part::Whole, length)
    }

    /// The receivers' library trusts the lengths, so parts must add up to exactly their message.
    fn multicast_part(&mut self, mut call: Call) -> Result<Writer> {
        let (_error, _guarantee) = (call.fields.u32()?, call.fields.u32()?);
        let (total, length, kind) = (call.fields.u32()?, call.fields.u32()?, call.fields.u32()?);
        let member = self.sender(call.client)?;
        let (part, (announced, left)) = match (kind, member.sending.take()) {
            (1, _) if total > MAX_MESSAGE_BYTES => return Err(Error::TooBig),
            (1, _) => (Part::First(total), (total, total)),
            (2, Some(sending)) => (Part::Middle(total), sending),
            (3, Some(sending)) => (Part::Last(total), sending),
            (2 | 3, None) => return Err(Error::Interrupt),
            _ => return Err(Error::InvalidParameter),
        };
        let is_last = part == Part::Last(total);
        let left =
            left.checked_sub(length).filter(|&it| announced == total && (it == 0 || !is_last));
        let left = left.ok_or(Error::InvalidParameter)?;
        member.send(&mut call, part, length)?;
        member.sending = (!is_last).then_some((total, left));
        Ok(Writer::new(response::MULTICAST_PART))
    }

    fn iterate(&mut self, mut call: Call) -> Result<Writer> {
        // The library leaves the name unset unless it asks for one group.
        let scope = match (call.fields.group(), call.fields.u32()?) {
            (_, 1) => Scope::Names,
            (group, 2) => Scope::Group(group?.into()),
            (_, 3) => Scope::All,
            _ => return Err(Error::InvalidParameter),
        };
        Ok(Writer::new(response::ITERATE)
            .u64(self.iterations.add(call.client, Iteration { scope, last: None })?))
    }

    fn next(&mut self, mut call: Call) -> Result<Writer> {
        let Iteration { scope, last } = self.iterations.get(call.client, call.fields.u64()?)?;
        let is_next = |&(group, process): &(&[u8], Process)| match (&*scope, &*last) {
            (Scope::Group(wanted), _) if group != wanted => false,
            (_, None) => true,
            (Scope::Names, Some(last)) => group > &last.0[..],
            (_, Some(last)) => (group, process) > (&last.0, last.1),
        };
        let first = last.as_ref().map_or(&[][..], |it| &it.0);
        let (group, process) =
            call.daemon.groups().starting_at(first).find(is_next).ok_or(Error::NoSections)?;
        *last = Some((group.into(), process));
        let ids = if let Scope::Names = scope { [0, 0] } else { [process.node, process.pid] };
        Ok(Writer::new(response::NEXT).group(group).packed_u32s(ids))
    }

    fn deliver(
        &mut self,
        group: &[u8],
        from: Process,
        part: Part,
        bytes: &[u8],
        outbox: &mut Outbox,
    ) {
        let receivers = self
            .members
            .iter_mut()
            .filter(|it| it.1.group == group && it.1.phase != Phase::Joining);
        let receivers = receivers.filter_map(|(&client, Member { receiving, .. })| {
            match part {
                Part::Whole => true,
                Part::First(_) => receiving.insert(from) | true,
                Part::Middle(_) => receiving.contains(&from),
                Part::Last(_) => receiving.remove(&from),
            }
            .then_some(client)
        });
        let partial = |total, kind| {
            Writer::new(response::PART)
                .group(group)
                .u32(total)
                .count(bytes.len())
                .u32(from.node)
                .u32(from.pid)
                .u32(kind)
        };
        let header = match part {
            Part::Whole => Writer::new(response::MESSAGE)
                .group(group)
                .count(bytes.len())
                .u32(from.node)
                .u32(from.pid),
            Part::First(total) => partial(total, 1),
            Part::Middle(total) => partial(total, 2),
            Part::Last(total) => partial(total, 3),
        };
        outbox.notify(receivers, header.align().packed(bytes));
    }

    fn change(
        &mut self,
        group: &[u8],
        members: &BTreeSet<Process>,
        changed: &[Process],
        reason: Reason,
        outbox: &mut Outbox,
    ) {
        let node = self.node;
        let is_about = |pid| changed.contains(&Process { node, pid });
        let (mut told, mut newcomers) = (Vec::new(), Vec::new());
        for (&client, member) in self.members.iter_mut().filter(|it| it.1.group == group) {
            if reason == Reason::Join && is_about(member.pid) {
                member.phase = Phase::Joined;
                newcomers.extend(member.wants_first_ring.then_some(client));
            } else {
                // Some member could lack the first part, so the sender has to begin again.
                member.sending = None;
            }
            member.receiving.retain(|it| members.contains(it));
            told.extend((member.phase != Phase::Joining).then_some(client));
        }
        // Nodes that were added to the charter can make a group larger than its shares.
        let members = Vec::from_iter(members.iter().copied().take(MAX_MEMBERS));
        let listed = &changed[..changed.len().min(MAX_MEMBERS)];
        let (joined, left) =
            if reason.is_arrival() { (listed.len(), 0) } else { (0, listed.len()) };
        let event = Writer::new(response::CHANGE)
            .group(group)
            .count(members.len())
            .count(joined)
            .count(left);
        outbox.notify(told, addresses(addresses(event, &members, 0), listed, reason as u32));
        outbox.notify(newcomers, ring_event(&self.ring));
        if !reason.is_arrival() {
            self.members.retain(|_, it| it.group != group || !is_about(it.pid));
            self.ended.retain(|it| it.0 != group || !is_about(it.1));
        }
    }
}

impl Member {
    fn send(&self, call: &mut Call, part: Part, length: u32) -> Result<()> {
        if length > MAX_PART_BYTES {
            return Err(Error::TooBig);
        }
        let bytes = Bytes::new(call.fields.bytes(length as usize)?);
        call.daemon.request(Request::Send {
            group: Bytes::new(&self.group),
            pid: self.pid,
            part,
            bytes,
        });
        Ok(())
    }
}

fn addresses(writer: Writer, processes: &[Process], reason: u32) -> Writer {
    processes.iter().fold(writer, |writer, it| writer.u32(it.node).u32(it.pid).u32(reason))
}

fn ring_event(ring: &Ring) -> Writer {
    let event = Writer::new(response::RING).u32(ring.representative()).u64(ring.number);
    event.count(ring.members.len()).packed_u32s(ring.members.iter().copied())
}
