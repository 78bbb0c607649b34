//! The process that holds a service, or cleans up after one, with its keepers.

use std::collections::BTreeSet;
use std::time::Duration;

use hidra_core::time::Instant;
use hidra_core::uapi;
use hidra_services_core::{decode, encode, group_of, Goal, Holder, HolderState, Instruction};
use hidra_services_core::{Job, Order, Peer, Task, Timing};

use super::{change_of, peer_of, Site, CHECK_IN_MS};
use crate::port::Port;
use crate::{Id, Time, MS};

type Place<'a> = (Id, &'a str);

pub struct HolderProcess {
    core: Holder,
    port: Option<Port>,
    is_fenced: bool,
    token: u64,
    manager: Option<Peer>,
    told: Option<HolderState>,
    /// The task, when it ends, and whether it succeeds.
    work: Option<(Task, Time, bool)>,
    /// When its keepers kill what ends with the lease, on the node's clock.
    kill_at: Option<Duration>,
    /// Whether its death takes the node down.
    is_armed: bool,
    next_check_in: Time,
    pub stopped_until: Time,
}

impl HolderProcess {
    pub fn new(site: &mut Site, (id, name): Place, job: Job) -> Self {
        let plan = site.definitions[name].plan.clone();
        let found = site.resources.extent(id, name, site.world.now());
        let port = (job == Job::Hold).then(|| site.world.open(id, 0, CHECK_IN_MS).ok()).flatten();
        let has_joined =
            port.is_some_and(|it| site.world.join_group(it, &group_of(name)).is_some());
        Self {
            core: if has_joined { Holder::new(plan) } else { Holder::cleaning(plan, found) },
            port,
            is_fenced: false,
            token: 0,
            manager: None,
            told: None,
            work: None,
            kill_at: None,
            is_armed: found > 0 && site.outlives_lease(name),
            next_check_in: 0,
            stopped_until: 0,
        }
    }

    /// Says whether it lives on.
    pub fn take_turn(
        &mut self,
        site: &mut Site,
        place: Place,
        records: &mut BTreeSet<String>,
    ) -> bool {
        let ((id, name), now) = (place, site.world.steady(place.0));
        let lapse = self.lapse(site, now);
        self.keep(site, place, lapse);
        if site.world.now() < self.stopped_until {
            return true;
        }
        self.receive(site);
        if lapse > site.definitions[name].grace || self.is_fenced {
            self.core.set_goal(Goal::Stop);
        }
        if self.kill_at.take_if(|it| *it <= now).is_some() {
            let first = site.definitions[name].outlives.iter().position(|it| !it);
            first.into_iter().for_each(|index| self.core.handle_end(now, index, None));
        }
        if let Some((task, _, succeeds)) = self.work.take_if(|it| it.1 <= site.world.now()) {
            match task {
                Task::Start(index) if succeeds => site.resources.set_up((id, name, index)),
                Task::Stop(index) if succeeds => site.resources.end((id, name, index)),
                _ => {}
            }
            self.core.handle_outcome(now, succeeds.then_some(()).ok_or("it fails".into()));
        }
        let may_serve = lapse.is_zero() && site.world.serves(id);
        while let Some(instruction) = self.core.poll(now, may_serve) {
            if !matches!(instruction, Instruction::Run(Task::Check(_))) {
                site.world.say(format_args!("node {id}: {name}: {instruction:?}"));
            }
            match instruction {
                Instruction::Run(task) => self.begin(site, place, task),
                Instruction::Kill => {
                    self.work.iter_mut().for_each(|it| it.1 = site.world.now() + MS)
                }
                Instruction::Abandon => self.work = None,
                Instruction::Fence => {
                    self.is_armed = true;
                    self.die(site, place);
                    return false;
                }
                Instruction::Finish => {
                    records.remove(name);
                    self.port.into_iter().for_each(|port| site.world.close(port));
                    return false;
                }
            }
        }
        self.tell(site, name);
        true
    }

    pub fn die(&mut self, site: &mut Site, (id, name): Place) {
        let stop_time = site.files.services[name].rules.stop_time.as_nanos() as Time;
        if self.kill_at.is_some_and(|it| it > site.world.steady(id)) {
            site.resources.keep(id, name, site.world.now() + stop_time * 63 / 64);
        }
        self.port.into_iter().for_each(|port| site.world.release(port));
        if self.is_armed {
            site.world.stop_for(id, uapi::DOWN_OWNER_DIED);
        }
    }

    /// For how long the port has had no lease.
    fn lapse(&self, site: &Site, now: Duration) -> Duration {
        let port = self.port.filter(|it| site.world.joined(it.node) == Some(it.joined));
        let until = port.and_then(|it| {
            let valid_until = site.world.port_state(it)?.valid_until.0;
            let page = site.world.membership(it.node).lease_page();
            (valid_until != 0).then_some(valid_until.min(page.member_until_ns))
        });
        until.map_or(Duration::MAX, |it| now.saturating_sub(Duration::from_nanos(it)))
    }

    /// The keepers run while this process is stopped. Their resources take as long to go as they may.
    fn keep(&mut self, site: &mut Site, (id, name): Place, lapse: Duration) {
        let (now, grace) = (site.world.steady(id), site.definitions[name].grace);
        if let Some(kill_at) = self.kill_at.as_mut().filter(|it| **it > now) {
            *kill_at = if lapse == Duration::MAX {
                now
            } else {
                (*kill_at).max(now + grace.saturating_sub(lapse))
            };
            let killed = site.world.when(id, Instant(kill_at.as_nanos() as u64));
            let stop_time = site.files.services[name].rules.stop_time.as_nanos() as Time;
            site.resources.keep(id, name, killed + stop_time * 63 / 64);
        }
    }

    fn receive(&mut self, site: &mut Site) {
        let Some(port) = self.port.filter(|_| !self.is_fenced) else { return };
        let checks_in = self.next_check_in <= site.world.now();
        if checks_in {
            self.next_check_in = site.world.now() + Time::from(CHECK_IN_MS) * MS / 4;
        }
        let deliveries = site.world.deliveries(port, checks_in);
        self.is_fenced = deliveries.is_none();
        for (delivery, bytes) in deliveries.into_iter().flatten() {
            let from = peer_of(delivery.address.into());
            match change_of(&delivery).map(|it| it.departure) {
                Some(None) if from == peer_of(port) => self.token = delivery.stamp,
                Some(None) if from.node == port.node => {
                    (self.manager, self.told) = (Some(from), None)
                }
                Some(_) => _ = self.manager.take_if(|it| *it == from),
                None => {
                    let order = decode::<Order>(&bytes).filter(|_| self.manager == Some(from));
                    order.into_iter().for_each(|it| self.core.set_goal(it.goal));
                }
            }
        }
    }

    fn begin(&mut self, site: &mut Site, place @ (id, name): Place, task: Task) {
        let (now, world) = (site.world.now(), &mut site.world);
        let (has_mishap, hangs) = (world.rng.f64() < site.mishaps, world.rng.bool());
        let mut end = if has_mishap && hangs { Time::MAX } else { now + world.rng.u64(..10 * MS) };
        let mut succeeds = !has_mishap;
        match task {
            Task::Start(index) => {
                let outlives = site.definitions[name].outlives[index];
                self.is_armed |= site.outlives_lease(name);
                site.resources.begin(
                    (id, name, index),
                    self.token,
                    now,
                    if outlives { Time::MAX } else { now + 1 },
                );
                site.check_apart(id, name);
                if !outlives {
                    let steady = site.world.steady(id);
                    self.kill_at = self.kill_at.or(Some(steady + Duration::from_nanos(1)));
                    self.keep(site, place, Duration::ZERO);
                }
            }
            Task::Check(_) => succeeds &= !site.broken.contains(&(id, name.into())),
            // A kill does not fail.
            Task::Stop(index) if !site.definitions[name].outlives[index] => {
                (end, succeeds) = (now + MS, true)
            }
            Task::Stop(_) => {}
        }
        self.work = Some((task, end, succeeds));
    }

    fn tell(&mut self, site: &mut Site, name: &str) {
        let rules = &site.files.services[name].rules;
        let state = HolderState {
            phase: self.core.phase(),
            timing: Timing { grace: site.definitions[name].grace, stop_time: rules.stop_time },
            digest: rules.digest,
            resources_digest: rules.resources_digest,
            claims: rules.claims.clone(),
            restarts: self.core.restarts(),
            error: self.core.error().map(Into::into),
        };
        match (self.port.filter(|_| self.token != 0), self.manager) {
            (Some(port), Some(manager)) if self.told.as_ref() != Some(&state) => {
                self.told = site
                    .world
                    .offer(port, super::port_of(manager), &encode(&state))
                    .then_some(state);
            }
            (Some(_), None) if state.phase == hidra_services_core::Phase::Failed => {
                self.core.set_goal(Goal::Stop)
            }
            (Some(_), None) if state.phase == hidra_services_core::Phase::Waiting => {
                self.core.set_goal(Goal::Stop)
            }
            _ => {}
        }
    }
}
