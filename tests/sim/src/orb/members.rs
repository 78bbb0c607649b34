//! Programs that broadcast in one group: invariants 19 and 20.
//!
//! What a member delivers from its own joining on must be a stretch of one sequence, and for one that
//! stays, all the rest of it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use hidra_broadcast_core::{Change, Event, Member, UNREAD_BYTES, WINDOW_BYTES};
use hidra_core::uapi;
use hidra_orb_core::{Interface, Peer, Transport};

use crate::orb::process::peer_of;
use crate::orb::{Cluster, Workload};
use crate::{Time, World, MS};

type Process = crate::orb::Process<Task>;

const LARGE_BYTES: usize = 100_000;

/// One thing that was delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item {
    /// A member's message, by its number there.
    Message(Peer, u64),
    /// A change.
    Change(Change<Peer, u32>),
}

/// What a program does later.
pub enum Task {
    /// Whatever the dice say.
    RandomAction,
    /// It tries again to send.
    Retry,
}

/// One program.
pub struct Program {
    member: Member<Peer, u32>,
    /// How many messages it has sent.
    pub sent: u64,
    /// It reads nothing before this.
    pub dozes_until: Time,
    is_retrying: bool,
}

/// The programs.
#[derive(Default)]
pub struct Members {
    /// Whether they do nothing of their own accord.
    pub are_quiet: bool,
    /// Whether they send so much, and pause so often, that they hold each other up.
    pub are_heavy: bool,
    /// Those that live.
    pub programs: BTreeMap<Peer, Program>,
    /// What each has delivered from its own joining on, even those that have died.
    pub delivered: BTreeMap<Peer, Vec<Item>>,
}

impl Members {
    /// Has a program send a message of this size, if it has room. Says whether it did.
    pub fn send(&mut self, peer: Peer, bytes: usize) -> bool {
        let program = self.programs.get_mut(&peer).unwrap();
        let has_room = program.member.has_room();
        if has_room {
            let mut message = program.sent.to_le_bytes().to_vec();
            message.resize(bytes.max(message.len()), 0);
            program.member.broadcast(&message);
            program.sent += 1;
        }
        has_room
    }

    fn read(&mut self, world: &World, me: Peer) {
        let mut bytes = 0;
        for event in self.programs.get_mut(&me).unwrap().member.take_events() {
            let items = match event {
                Event::Change(change) => vec![Item::Change(change)],
                Event::Messages(from, batch) => Vec::from_iter(batch.messages().map(|message| {
                    bytes += message.len();
                    Item::Message(from, u64::from_le_bytes(*message.first_chunk().unwrap()))
                })),
            };
            if matches!(items[0], Item::Change(change) if change.address == me) {
                self.delivered.insert(me, Vec::new());
            }
            world.say(format_args!("{me} delivers {items:?}"));
            self.delivered.entry(me).and_modify(|delivered| delivered.extend(items));
        }
        assert!(bytes <= UNREAD_BYTES + self.in_flight(), "invariant 20: {me} had {bytes} unread");
    }

    /// The most that all senders so far can have on the way, and can have had when that was acknowledged.
    fn in_flight(&self) -> usize {
        2 * (WINDOW_BYTES + LARGE_BYTES) * (self.delivered.len() + self.programs.len())
    }

    /// Lays the members' stretches over each other, oldest first, and returns the whole sequence. It
    /// has `None` where all members died before they delivered the next one's joining.
    fn check_order(&self) -> Vec<Option<Item>> {
        let stamp = |item: &Item| if let Item::Change(it) = item { Some(it.stamp) } else { None };
        let mut stretches = Vec::from_iter(&self.delivered);
        stretches.sort_by_key(|(_, items)| stamp(&items[0]));
        let (mut all, mut ends) = (Vec::new(), BTreeMap::new());
        for (peer, items) in stretches {
            let items = Vec::from_iter(items.iter().copied().map(Some));
            let start = all.iter().position(|it| *it == items[0]).unwrap_or_else(|| {
                all.push(None);
                all.len()
            });
            let difference = all[start..].iter().zip(&items).find(|(left, right)| left != right);
            assert!(difference.is_none(), "invariant 19: {peer} has {difference:?}");
            all.extend(items.get(all.len() - start..).unwrap_or_default());
            ends.insert(peer, start + items.len());
        }
        let stamps = all.iter().flatten().filter_map(stamp);
        assert!(stamps.is_sorted(), "invariant 19: changes are out of order");
        for peer in self.programs.keys() {
            assert_eq!(ends[peer], all.len(), "invariant 20: {peer} lacks some");
        }
        all
    }

    fn check(&self) {
        // The numbers that each sender's next message may have.
        let mut next = HashMap::<Peer, Range<u64>>::new();
        for item in self.check_order() {
            match item {
                None => {
                    next.values_mut().filter(|it| !it.is_empty()).for_each(|it| it.end = u64::MAX)
                }
                Some(Item::Message(from, number)) => {
                    let expected = next.insert(from, number + 1..number + 2);
                    let is_next = expected.as_ref().is_none_or(|it| it.contains(&number));
                    assert!(is_next, "invariant 19: {item:?} came for {expected:?}");
                }
                Some(Item::Change(it)) => {
                    _ = next.insert(it.address, 0..it.departure.is_none().into())
                }
            }
        }
        for (peer, program) in &self.programs {
            let own = self.delivered[peer]
                .iter()
                .filter(|it| matches!(it, Item::Message(from, _) if from == peer));
            assert_eq!(own.count() as u64, program.sent, "invariant 20: {peer} lost its own");
        }
    }
}

/// Without faults, all must drain. Then it checks the whole history.
pub fn wind_down(cluster: &mut Cluster<Members>) {
    cluster.workload.are_quiet = true;
    cluster.workload.programs.values_mut().for_each(|program| program.dozes_until = 0);
    for slot in Vec::from_iter(cluster.processes().map(|process| process.slot)) {
        cluster.act(slot, |_, _, _| {});
    }
    cluster.expect("invariant 20: a message was never delivered", |it| {
        it.workload.programs.values().all(|it| it.member.has_joined() && it.member.is_drained())
    });
    cluster.run_for(500 * MS);
    cluster.workload.check();
}

impl Workload for Members {
    type Task = Task;

    const ROOT: &'static Interface = &Interface::OBJECT;
    const CHECK_IN_MS: u32 = 100;

    fn start(&mut self, world: &mut World, process: &mut Process) {
        process.deliveries = Some(Vec::new());
        // It fails only if the port is fenced, which it is about to read.
        let _ = process.transport(world).join("group");
        let member = Member::new(process.peer());
        let program = Program { member, sent: 0, dozes_until: 0, is_retrying: false };
        self.programs.insert(process.peer(), program);
        process.plan(world.now(), Task::RandomAction);
    }

    fn handle(&mut self, _: &mut World, _: &mut Process, _: hidra_orb_core::Event) {}

    fn run(&mut self, world: &mut World, process: &mut Process, task: Task) {
        let me = process.peer();
        match task {
            Task::RandomAction if !self.are_quiet => {
                for _ in 0..world.rng.u32(..4) {
                    let is_large = world.rng.u32(..400) < if self.are_heavy { 40 } else { 1 };
                    self.send(me, if is_large { LARGE_BYTES } else { 8 });
                }
                if self.are_heavy && world.rng.u32(..100) == 0 {
                    self.programs.get_mut(&me).unwrap().dozes_until = world.now() + 300 * MS;
                }
                let pause = [MS / 5, 10 * MS][world.rng.usize(..2)];
                process.plan(world.now() + world.rng.u64(..pause), Task::RandomAction);
            }
            Task::RandomAction => {}
            Task::Retry => self.programs.get_mut(&me).unwrap().is_retrying = false,
        }
    }

    fn after_receive(&mut self, world: &mut World, process: &mut Process) {
        let me = process.peer();
        let program = self.programs.get_mut(&me).unwrap();
        for (delivery, bytes) in process.deliveries.replace(Vec::new()).unwrap() {
            let (address, stamp) = (peer_of(delivery.address.into()), delivery.stamp);
            let departure = (delivery.kind == uapi::DELIVERY_LEFT).then_some(delivery.reason);
            match delivery.kind {
                uapi::DELIVERY_MESSAGE => program.member.handle_message(address, &bytes),
                uapi::DELIVERY_JOINED | uapi::DELIVERY_LEFT => {
                    program.member.handle_change(Change { address, stamp, departure });
                }
                _ => {}
            }
        }
        let (now, mut transport) = (world.now(), process.transport(world));
        let is_done =
            program.member.flush(&mut |to, bytes: &[u8]| transport.send(&[(to, bytes)]).is_ok());
        drop(transport);
        if (!is_done || program.member.is_congested())
            && !std::mem::replace(&mut program.is_retrying, true)
        {
            process.plan(now + MS, Task::Retry);
        }
        let logged = program.member.logged_bytes();
        if now >= program.dozes_until {
            self.read(world, me);
        }
        assert!(logged <= self.in_flight(), "invariant 20: {me} has {logged} bytes in its log");
    }

    fn end(&mut self, peer: Peer) {
        self.programs.remove(&peer);
    }
}
