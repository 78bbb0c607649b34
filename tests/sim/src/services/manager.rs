//! The process of a node's manager, which opens a new port whenever it has lost one.

use std::collections::BTreeMap;
use std::time::Duration;

use hidra_core::uapi;
use hidra_services_core::{group_of, Action, Choices, Manager, Record, View, MANAGERS};

use super::{change_of, peer_of, Effects, Site, CHECK_IN_MS};
use crate::port::Port;
use crate::{Id, Time, World, MS};

/// It takes a turn at least so often.
const PERIOD: Time = 30 * MS;

#[derive(Default)]
pub struct ManagerProcess {
    pub session: Option<Session>,
    pub stopped_until: Time,
}

pub struct Session {
    pub core: Manager,
    pub port: Port,
    /// The services, by the numbers of their memberships.
    groups: BTreeMap<u32, String>,
    /// What the last turn saw.
    seen: (u32, bool, BTreeMap<String, Record>),
    /// How many of the world's events it has looked at.
    events: usize,
    pub next_turn: Time,
    /// A write, and when it ends.
    storing: Option<(Choices, Time)>,
    /// Each fence agent that runs, and when it ends.
    pub agents: Vec<(Id, Time)>,
    /// The operators that wait for a confirmation, by the places of their choices.
    pub awaited: Vec<(usize, Choices)>,
}

fn view_of(world: &World, id: Id) -> Option<View> {
    let (status, charter) = (world.status(id), &world.setup);
    let members = status.members[..status.member_count as usize].iter();
    let fenced_at = Some(status.fenced_at_ns).filter(|&it| it != uapi::FOREVER).unwrap_or(0);
    (status.flags & uapi::STATUS_QUORATE != 0).then(|| View {
        number: status.view,
        members: members.map(|it| (it.id, it.joined)).collect(),
        votes: charter.ids().map(|it| (it, 1)).collect(),
        witnesses: Default::default(),
        tie_breaker: charter.tie_breaker,
        lease: Duration::from_nanos(world.lease()),
        is_open: status.flags & uapi::STATUS_OPEN != 0,
        has_watchdogs: status.watchdog_ms != 0,
        fencing_left: Duration::from_nanos(fenced_at.saturating_sub(status.now_ns)),
    })
}

impl ManagerProcess {
    pub fn take_turn(
        &mut self,
        site: &mut Site,
        id: Id,
        records: BTreeMap<String, Record>,
        disk: &mut Choices,
    ) -> Effects {
        let mut effects = Effects::default();
        if site.world.now() < self.stopped_until {
            return effects;
        }
        self.session = self.session.take().or_else(|| Session::open(site, id, disk));
        let Some(session) = &mut self.session else { return effects };
        if session.take_turn(site, records, disk, &mut effects).is_none() {
            site.world.release(session.port);
            self.session = None;
        } else if session.core.has_left() {
            site.world.say(format_args!("node {id}: down"));
            site.world.close(session.port);
            site.world.stop(id);
            self.session = None;
        }
        effects
    }
}

impl Session {
    fn open(site: &mut Site, id: Id, stored: &Choices) -> Option<Self> {
        let view = view_of(&site.world, id)?;
        let port = site.world.open(id, 0, CHECK_IN_MS).ok()?;
        site.world.join_group(port, MANAGERS).expect("the port is new");
        Some(Self {
            core: Manager::new(peer_of(port), view, site.files.clone(), stored.clone()),
            port,
            groups: BTreeMap::new(),
            seen: Default::default(),
            events: site.world.history.len(),
            next_turn: 0,
            storing: None,
            agents: Vec::new(),
            awaited: Vec::new(),
        })
    }

    /// Gives nothing once the port is fenced.
    fn take_turn(
        &mut self,
        site: &mut Site,
        records: BTreeMap<String, Record>,
        disk: &mut Choices,
        effects: &mut Effects,
    ) -> Option<()> {
        let (id, world) = (self.port.node, &mut site.world);
        let (now, is_due) = (world.steady(id), self.next_turn <= world.now());
        let deliveries = world.deliveries(self.port, is_due)?;
        for (delivery, bytes) in &deliveries {
            match (change_of(delivery), self.groups.get(&delivery.membership)) {
                (Some(change), Some(name)) => self.core.handle_change(now, name, change),
                (Some(change), None) => self.core.handle_managers(change),
                (None, _) => self.core.handle_message(now, peer_of(delivery.address.into()), bytes),
            }
        }
        let seen = (world.membership(id).lease_page().view as u32, world.serves(id), records);
        if !is_due && deliveries.is_empty() && seen == self.seen {
            return Some(());
        }
        self.seen = seen;
        if is_due {
            self.next_turn = world.now() + PERIOD;
        }
        self.finish_work(site, now, disk, effects);
        let world = &mut site.world;
        let Some(view) = view_of(world, id) else { return Some(()) };
        let events = world.history[self.events..].iter();
        for (_, event) in events.filter(|it| (it.0, it.1.kind) == (id, uapi::EVENT_VIEW)) {
            let arrived =
                world.setup.ids().filter(|it| u128::from(event.arrived) & (1 << (it - 1)) != 0);
            arrived.for_each(|node| self.core.handle_arrival(node, event.view));
        }
        self.events = world.history.len();
        for action in self.core.tick(now, view, &self.seen.2) {
            match action {
                Action::Join(name) => {
                    _ = self.groups.insert(world.join_group(self.port, &group_of(&name))?, name)
                }
                Action::Spawn(name, job) => effects.spawned.push((name, job)),
                Action::Fence(node) => {
                    self.agents.push((node, world.now() + world.rng.u64(..150 * MS)))
                }
            }
        }
        if self.storing.is_none() && self.core.choices() != disk {
            self.storing =
                Some((self.core.choices().clone(), world.now() + world.rng.u64(..50 * MS)));
        }
        for (place, _) in self.awaited.iter().filter(|it| self.core.is_confirmed(&it.1)) {
            site.choices[*place].1 = true;
        }
        if !self.core.flush(|to, bytes| world.offer(self.port, super::port_of(to), bytes)) {
            self.next_turn = world.now();
        }
        let deadline =
            self.core.deadline(now).map(|it| world.now() + (it - now).as_nanos() as Time);
        self.next_turn = self.next_turn.min(deadline.unwrap_or(Time::MAX));
        Some(())
    }

    fn finish_work(
        &mut self,
        site: &mut Site,
        now: Duration,
        disk: &mut Choices,
        effects: &mut Effects,
    ) {
        if let Some((stored, _)) = self.storing.take_if(|it| it.1 <= site.world.now()) {
            disk.clone_from(&stored);
            self.core.handle_stored(stored);
        }
        self.agents.retain(|&(node, end)| {
            if end <= site.world.now() {
                let succeeds = site.world.rng.f64() >= site.mishaps && !site.are_agents_broken;
                site.world
                    .say(format_args!("node {}: fences node {node}: {succeeds}", self.port.node));
                effects.fenced.extend(succeeds.then_some(node));
                self.core.handle_fencing(
                    now,
                    node,
                    succeeds.then_some(()).ok_or("it fails".into()),
                );
            }
            end > site.world.now()
        });
    }
}
