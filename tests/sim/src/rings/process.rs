//! One daemon with its member of the broadcast, and clients that join, send, leave and end at random.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use hidra_broadcast_core::{self as broadcast, Change, Member};
use hidra_core::time::Instant;
use hidra_core::uapi;
use hidra_corosync_core::{Charter, Daemon, Emit, Event, Part, Peer, Request};
use serde_bytes::Bytes;

use super::history::{History, Observer};
use crate::port::Port;
use crate::{ids_in, Id, Time, World, MS};

pub const GROUPS: [&[u8]; 2] = [b"one", b"two"];
const CHECK_IN_MS: u32 = 150;
/// How often the broadcast's thread checks in, and a daemon that is alone tries to join.
const PERIOD: Time = 30 * MS;

struct Session {
    port: Port,
    member: Member<Port, u32>,
    is_attached: bool,
    unsent: VecDeque<Vec<u8>>,
}

pub struct DaemonProcess {
    pub core: Daemon,
    pub observer: Observer,
    session: Option<Session>,
    /// The clients that have asked to join and not to leave, by their pids.
    pub clients: BTreeMap<u32, &'static [u8]>,
    pub stopped_until: Time,
    /// When a view went on without its port.
    pub excluded_at: Option<Time>,
    last_pid: u32,
    /// How many of the world's events it has looked at.
    events: usize,
    next_check_in: Time,
    next_request: Time,
    /// The loop sleeps until then, unless a descriptor is ready.
    deadline: Time,
}

fn peer_of(Port { node, joined, number }: Port) -> Peer {
    Peer { node, joined, port: number }
}

fn charter_of(status: &uapi::Status) -> Charter {
    let members = &status.members[..status.member_count as usize];
    Charter {
        votes: ids_in(status.configured)
            .map(|it| (it, status.node_votes[it as usize - 1]))
            .collect(),
        witnesses: ids_in(status.witnesses)
            .filter(|&id| members.iter().any(|it| it.id == id))
            .collect(),
        tie_breaker: status.tie_breaker,
        lease: Duration::from_micros(status.lease_us.into()),
    }
}

impl DaemonProcess {
    pub fn new(world: &World, id: Id) -> Self {
        Self {
            core: Daemon::new(id, charter_of(&world.status(id))),
            observer: Observer::new(id),
            session: None,
            clients: BTreeMap::new(),
            stopped_until: 0,
            excluded_at: None,
            last_pid: 0,
            events: world.history.len(),
            next_check_in: 0,
            next_request: 0,
            deadline: 0,
        }
    }

    pub fn port(&self) -> Option<Port> {
        self.session.as_ref().map(|it| it.port)
    }

    /// Says whether the process runs.
    pub fn take_turn(&mut self, world: &mut World, history: &mut History, is_quiet: bool) -> bool {
        let (id, now) = (self.core.node(), world.now());
        if now < self.stopped_until {
            return false;
        }
        let is_open = self.serve_port(world);
        let has_events = world.history[self.events..].iter().any(|it| it.0 == id);
        self.events = world.history.len();
        let has_requests = self.next_request <= now && !is_quiet;
        let has_deliveries = self.session.as_ref().is_some_and(|it| it.member.has_events());
        if !is_open || has_events || has_requests || has_deliveries || self.deadline <= now {
            self.receive(world, history, is_open, has_events);
            if has_requests {
                self.make_requests(world);
            }
            let (session, observer) = (&mut self.session, &mut self.observer);
            let send = |batch: &[u8]| {
                session.as_mut().expect("it is attached").unsent.push_back(batch.into())
            };
            self.core.flush(send, &mut |it: Event| observer.observe(world, history, it));
            self.observer.end_turn();
            self.transmit(world);
        }
        true
    }

    /// What the broadcast's thread does. Says whether the port, if there is one, is still open.
    fn serve_port(&mut self, world: &mut World) -> bool {
        let Some(Session { port, member, .. }) = &mut self.session else { return true };
        let checks_in = self.next_check_in <= world.now();
        if checks_in {
            self.next_check_in = world.now() + PERIOD;
            world.wake_at(self.next_check_in, port.node);
        }
        let Some(deliveries) = world.deliveries(*port, checks_in) else { return false };
        for (delivery, bytes) in deliveries {
            let (address, stamp) = (delivery.address.into(), delivery.stamp);
            let departure = (delivery.kind == uapi::DELIVERY_LEFT).then_some(delivery.reason);
            match delivery.kind {
                uapi::DELIVERY_MESSAGE => member.handle_message(address, &bytes),
                uapi::DELIVERY_JOINED | uapi::DELIVERY_LEFT => {
                    member.handle_change(Change { address, stamp, departure })
                }
                _ => {}
            }
        }
        self.transmit(world);
        true
    }

    fn transmit(&mut self, world: &mut World) {
        let Some(Session { port, member, unsent, .. }) = &mut self.session else { return };
        while let Some(batch) = member.has_room().then(|| unsent.pop_front()).flatten() {
            member.broadcast(&batch);
        }
        let is_done = member.flush(&mut |to, bytes: &[u8]| world.offer(*port, to, bytes));
        if !is_done || member.has_events() {
            world.wake_at(world.now() + if is_done { 0 } else { MS }, port.node);
        }
    }

    fn receive(
        &mut self,
        world: &mut World,
        history: &mut History,
        is_open: bool,
        has_events: bool,
    ) {
        let (id, status) = (self.core.node(), world.status(self.core.node()));
        let (now, page) = (Duration::from_nanos(status.now_ns), world.membership(id).lease_page());
        let (core, observer, has_lease) =
            (&mut self.core, &mut self.observer, status.flags & uapi::STATUS_QUORATE != 0);
        let is_in = is_open
            && self.session.as_ref().is_some_and(|it| page.joined == u64::from(it.port.joined));
        let member_until = is_in.then(|| Duration::from_nanos(page.member_until_ns));
        let deadline =
            core.check_lease(now, member_until, &mut emitter(observer, world, history, None));
        if has_lease && (has_events || !is_in) {
            core.set_charter(charter_of(&status), &mut |it: Event| {
                observer.observe(world, history, it)
            });
        }
        if let (Some(session), Some(_)) = (&mut self.session, deadline) {
            if !session.is_attached && session.member.has_joined() {
                session.is_attached = true;
                core.attach(peer_of(session.port));
            }
            for event in session.member.take_events() {
                match event {
                    broadcast::Event::Change(it) => {
                        observer.stamp = it.stamp;
                        core.handle_change(peer_of(it.address), it.stamp, it.departure.is_none());
                    }
                    broadcast::Event::Messages(from, batch) => {
                        let stamp = Some(observer.stamp);
                        let mut emit = emitter(observer, world, history, stamp);
                        batch
                            .messages()
                            .for_each(|it| core.handle_message(peer_of(from), it, &mut emit));
                    }
                }
            }
        } else {
            self.session.take().into_iter().for_each(|it| world.close(it.port));
            self.session =
                has_lease.then(|| world.open(id, 0, CHECK_IN_MS).ok()).flatten().map(|port| {
                    world.join_group(port, "cast").expect("the port is new");
                    Session {
                        port,
                        member: Member::new(port),
                        is_attached: false,
                        unsent: VecDeque::new(),
                    }
                });
            (self.excluded_at, self.next_check_in) = (None, 0);
        }
        let sleep = deadline.map_or(PERIOD, |it| (it - now).as_nanos() as Time);
        let deadline = world.when(id, Instant(world.clock(id).0 + sleep)).max(world.now() + 1);
        self.deadline = deadline;
        world.wake_at(deadline, id);
    }

    fn make_requests(&mut self, world: &mut World) {
        for _ in 0..world.rng.u32(1..4) {
            let chosen = world
                .rng
                .choice(self.clients.clone())
                .filter(|_| world.rng.u32(..8) > 0 || self.clients.len() > 3);
            match chosen {
                None => {
                    let group = GROUPS[world.rng.usize(..GROUPS.len())];
                    self.last_pid += 1;
                    self.clients.insert(self.last_pid, group);
                    self.core
                        .request(Request::Join { group: Bytes::new(group), pid: self.last_pid });
                }
                Some((pid, group)) if world.rng.u32(..7) == 0 => {
                    self.clients.remove(&pid);
                    self.core.request(Request::Leave {
                        group: Bytes::new(group),
                        pid,
                        has_ended: world.rng.bool(),
                    });
                }
                Some((pid, group)) => {
                    let mut bytes = self.observer.sent.to_le_bytes().to_vec();
                    bytes.resize(if world.rng.u32(..300) == 0 { 100_000 } else { 8 }, 0);
                    self.observer.sent += 1;
                    self.core.request(Request::Send {
                        group: Bytes::new(group),
                        pid,
                        part: Part::Whole,
                        bytes: Bytes::new(&bytes),
                    });
                }
            }
        }
        let pause = [MS / 2, 30 * MS][world.rng.usize(..2)];
        self.next_request = world.now() + world.rng.u64(..pause);
        world.wake_at(self.next_request, self.core.node());
    }
}

/// A ring that begins meanwhile is known by this stamp, or is one of its own.
fn emitter<'a>(
    observer: &'a mut Observer,
    world: &'a World,
    history: &'a mut History,
    stamp: Option<u64>,
) -> impl Emit + 'a {
    observer.next_key = stamp;
    move |event: Event| observer.observe(world, history, event)
}
