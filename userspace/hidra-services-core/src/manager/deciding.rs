//! A manager's turn: it takes in what has become known, places the services, and acts on its own node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Action, Job, Manager, Record, Tracked};
use crate::placement::{are_apart, place, Facts, Offer};
use crate::suspects::Suspects;
use crate::wire::Report;
use crate::{name_nodes, Goal, Mode, NodeId, Nodes, Order, Phase, Rules, Time, View};

/// The pause between two attempts to clean up after a process that has died.
const CLEANING_PAUSE: Duration = Duration::from_secs(1);

impl Manager {
    /// Takes a turn, given this node's records. Both they and the view must have been read after the
    /// deliveries that it has had.
    pub fn tick(
        &mut self,
        now: Time,
        view: View,
        records: &BTreeMap<String, Record>,
    ) -> Vec<Action> {
        self.longest_grace = self.longest_grace.max(crate::longest_grace(view.lease));
        self.view = view;
        let Some(place) = self.managers.iter().position(|it| it.0 == self.me) else {
            // Steps go by the status, which must not show an absent node as fenced.
            self.fencing.update(now, &self.view, &self.files.agents, &[]);
            return Vec::new();
        };
        let mut actions = self.track(records);
        self.learn(now);
        self.report(now);
        self.note_claims(now);
        if self.managers.iter().all(|it| it.1.is_some()) {
            let reports = Vec::from_iter(self.managers.iter().filter_map(|it| it.1.as_ref()));
            let others = [&reports[..place], &reports[place + 1..]].concat();
            let due = self.fencing.begin(
                now,
                &self.view,
                &self.files.agents,
                [&reports[..place], &others],
            );
            actions.extend(due.into_iter().map(Action::Fence));
            if self.is_informed && self.services.values().all(|it| it.line.has_begun()) {
                self.place();
                actions.extend(self.spawn(now));
                self.give_orders(now);
            }
        }
        if self.is_leaving && !self.is_informed {
            self.give_orders(now);
        }
        self.report(now);
        actions
    }

    /// Joins the group of each service that any node has.
    fn track(&mut self, records: &BTreeMap<String, Record>) -> Vec<Action> {
        let reported = self.reports().flat_map(|it| &it.1.services);
        let reported =
            reported.filter(|it| it.1.rules.is_some() || it.1.holder.is_some()).map(|it| it.0);
        let names = reported.chain(self.files.services.keys()).chain(records.keys());
        let new = Vec::from_iter(names.filter(|it| !self.services.contains_key(*it)).cloned());
        let is_new =
            |name: &String| self.services.insert(name.clone(), Tracked::default()).is_none();
        let actions = new.into_iter().filter(is_new).map(Action::Join).collect();
        self.services.iter_mut().for_each(|(name, it)| it.record = records.get(name).copied());
        actions
    }

    fn learn(&mut self, now: Time) {
        let keys = Vec::from_iter(self.services.keys().map(|it| self.failure_key(it)));
        let Self { me, view, files, managers, fencing, services, choices, .. } = self;
        let others = || {
            managers
                .iter()
                .filter(|it| it.0 != *me)
                .filter_map(|it| Some((it.0.node, it.1.as_ref()?)))
        };
        let heard = Nodes::from_iter(others().map(|it| it.0).chain([me.node]));
        self.is_informed |= view.is_enough(&heard) || others().any(|it| it.1.is_informed);
        fencing.update(now, view, &files.agents, &Vec::from_iter(others().map(|it| it.1)));

        for ((name, service), key) in services.iter_mut().zip(keys) {
            if let Some(stamp) = service.joined.take() {
                let seen_ends =
                    std::mem::replace(&mut service.suspects, Suspects::all(view, stamp));
                service.suspects.extend(seen_ends);
            }
            for (report, theirs) in
                others().filter_map(|(_, it)| Some((it, it.services.get(name)?)))
            {
                theirs.suspects.iter().for_each(|it| service.suspects.learn(it, report.seen));
                theirs.holder.iter().for_each(|(holder, state)| service.hear(*holder, state));
            }
            service.suspects.clear_if(|node, joined| {
                // With a watchdog, a node comes back only after a reset or after `hidractl down`.
                let is_back = view.members.get(&node).is_some_and(|&it| it > joined);
                let was_reset =
                    is_back && view.has_watchdogs && !files.agents.nodes.contains(&node);
                let is_removed = !view.hosts().any(|it| it == node)
                    && view.is_open
                    && view.fencing_left.is_zero();
                node == me.node || fencing.is_fenced(node) || was_reset || is_removed
            });
            service.failure.take_if(|it| it.under != key);
            let holder = service.holder_on(me.node);
            service.order.take_if(|it| Some(it.0) != holder);
            // A holder stops all that it has started, and an operator may start anything during maintenance.
            service.is_searched &= choices.mode(name) != Mode::Unmanaged;
            service.is_searched |= service.phase_on(me.node) == Some(Phase::Running);
        }
    }

    /// Whether this node surely has nothing of a service.
    pub(super) fn is_clean(&self, name: &str) -> bool {
        self.services[name].record.is_none() && !self.needs_search(name)
    }

    /// What ends with the lease cannot be left over, and what is refused is not the cluster's to stop.
    fn needs_search(&self, name: &str) -> bool {
        let rules = self.files.services.get(name).map(|it| &it.rules);
        let may_be_here =
            |it: &Rules| it.outlives_lease && it.allows(self.me.node) && self.refusal(it).is_none();
        !self.services[name].is_searched && rules.is_some_and(may_be_here)
    }

    fn refusal(&self, rules: &Rules) -> Option<String> {
        let nodes = self.view.hosts().filter(|&it| rules.outlives_lease && rules.allows(it));
        let nodes = Some(Nodes::from_iter(nodes.filter(|&it| !self.can_fence(it))));
        let nodes = name_nodes(&nodes.filter(|it| !it.is_empty())?);
        Some(format!("it could outlive its lease, and nothing fences {nodes}"))
    }

    fn offer(&self, name: &str, node: NodeId, report: &Report) -> Offer {
        let is_being_fenced = self.reports().any(|it| it.1.fencing.contains(&node));
        let service = report.services.get(name).filter(|it| it.rules.is_some());
        match service.map(|it| it.failure.as_ref()) {
            _ if report.is_leaving || is_being_fenced || self.choices.drained().contains(&node) => {
                Offer::Unavailable
            }
            None => Offer::NoFile,
            Some(None) if service.is_some_and(|it| it.is_new) => Offer::Soon,
            Some(None) => Offer::Ready,
            Some(Some(failure)) if failure.may_retry => Offer::Retry,
            Some(Some(_)) => Offer::Failed,
        }
    }

    fn place(&mut self) {
        let facts = self.services.iter().filter_map(|(name, service)| {
            let rules = self.rules(name)?;
            let facts = Facts {
                rules,
                mode: self.choices.mode(name),
                moved_to: self.choices.moved_to(name),
                current: service.line.contenders().next().map(|it| it.node),
                offers: self
                    .reports()
                    .map(|(node, it)| (node, self.offer(name, node, it)))
                    .collect(),
                view: &self.view,
                refusal: self.refusal(rules),
            };
            Some((&**name, facts))
        });
        let mut decisions = place(&facts.collect(), &self.view.hosts().collect());
        let decisions = Vec::from_iter(self.services.keys().map(|it| decisions.remove(&**it)));
        self.services.values_mut().zip(decisions).for_each(|(it, decision)| it.decision = decision);
    }

    fn is_wanted_here(&self, name: &str) -> bool {
        let target = self.services.get(name).and_then(|it| it.decision.as_ref()?.node);
        target == Some(self.me.node) && !self.is_leaving
    }

    fn spawn(&mut self, now: Time) -> Vec<Action> {
        let job_for = |(name, service): (&String, &Tracked)| {
            let is_managed = self.choices.mode(name) != Mode::Unmanaged;
            let job = match service.record {
                Some(Record::Held) => return None,
                Some(Record::Abandoned) => (service.next_cleaning <= now).then_some(Job::Clean)?,
                None if !is_managed
                    || self.is_leaving
                    || service.holder_on(self.me.node).is_some() =>
                {
                    return None
                }
                None if self.needs_search(name) => Job::Clean,
                None => (self.is_wanted_here(name) && self.files.services.contains_key(name))
                    .then_some(Job::Hold)?,
            };
            Some((name.clone(), job))
        };
        let jobs = Vec::from_iter(self.services.iter().filter_map(job_for));
        for (name, _) in &jobs {
            let service = self.services.get_mut(name).expect("it is tracked");
            match service.record.replace(Record::Held) {
                Some(_) => service.next_cleaning = now + CLEANING_PAUSE,
                None => service.is_searched = true,
            }
        }
        jobs.into_iter().map(|(name, job)| Action::Spawn(name, job)).collect()
    }

    /// The nodes that keep a service from starting on `target`, since they may have some of it.
    pub(super) fn blockers(&self, now: Time, name: &str, target: NodeId) -> Nodes {
        let Some(rules) = self.rules(name) else { return Nodes::new() };
        let all_rules = || self.reports().filter_map(|it| it.1.services.get(name)?.rules.as_ref());
        let outlives_lease = all_rules().any(|it| it.outlives_lease);
        let waits = all_rules().any(|it| it.waits_for_fencing);
        let admitted = self.reports().filter_map(|(node, report)| {
            Some((node, *report.services.get(name)?.suspects.as_ref()?.get(&node)?))
        });
        let suspects = &self.services[name].suspects;
        // A machine that froze before it had killed a holder's resources is out of the view by then.
        let is_too_soon = now < self.services[name].line.clear_at() + self.view.lease * 9 / 4;
        let blocks = |&(node, is_known): &(NodeId, bool)| {
            let is_doubtful = suspects.has_dropped_out(node, &self.view)
                || is_too_soon && suspects.iter().any(|it| it.0 == node);
            let must_be_fenced = waits && is_doubtful && self.can_fence(node);
            node != target && (is_known || rules.allows(node)) && (outlives_lease || must_be_fenced)
        };
        suspects.iter().chain(admitted).filter(blocks).map(|it| it.0).collect()
    }

    /// A service's claims outlast its file for as long as one of its holders may have used them.
    fn note_claims(&mut self, now: Time) {
        let of_files = |name| {
            let rules = self.reports().filter_map(|it| it.1.services.get(name)?.rules.as_ref());
            BTreeSet::from_iter(rules.flat_map(|it| it.claims.iter().cloned()))
        };
        let of_files = Vec::from_iter(self.services.keys().map(of_files));
        for (service, mut claims) in self.services.values_mut().zip(of_files) {
            claims.extend(service.states.values().flat_map(|it| it.claims.iter().cloned()));
            let is_known = service.line.contenders().all(|it| service.states.contains_key(&it));
            if is_known && !service.may_have_remains(now) {
                service.claims.clear();
            }
            service.claims.extend(claims);
        }
    }

    /// Another service that may have one of this one's addresses or disks. That happens when a file is
    /// renamed, or a resource goes to another file. Of two that wait, the earlier in any line goes first.
    pub(super) fn rival_of(&self, now: Time, name: &str) -> Option<&str> {
        let (service, token) = (&self.services[name], |it: &Tracked| Some(it.line.turn()?.1));
        let is_rival = |it: &Tracked| {
            let is_ahead = token(it).is_some_and(|theirs| Some(theirs) < token(service));
            !it.claims.is_disjoint(&service.claims) && (is_ahead || it.may_have_remains(now))
        };
        self.services.iter().find(|it| it.0 != name && is_rival(it.1)).map(|it| &**it.0)
    }

    fn own_rules(&self, name: &str) -> Option<&Rules> {
        self.files.services.get(name).map(|it| &it.rules)
    }

    fn partner_of(&self, name: &str) -> Option<(&str, Option<&Tracked>)> {
        let partner = self.rules(name)?.with.as_deref()?;
        Some((partner, self.services.get(partner)))
    }

    /// `depth` ends a circle of partners.
    fn must_stop(&self, name: &str, depth: usize) -> bool {
        let (service, node) = (&self.services[name], self.me.node);
        let Some(state) = service.holder_on(node).and_then(|it| service.states.get(&it)) else {
            return true;
        };
        let is_started = service.is_started_on(node);
        if self.choices.mode(name) == Mode::Unmanaged && !self.is_leaving {
            return !is_started;
        }
        let is_outdated =
            self.own_rules(name).is_none_or(|it| it.resources_digest != state.resources_digest);
        let has_lost_partner = self.partner_of(name).is_some_and(|(name, partner)| {
            is_started
                && (depth == 0
                    || partner.is_none_or(|it| !it.is_started_on(node))
                    || self.must_stop(name, depth - 1))
        });
        let is_ending = !matches!(state.phase, Phase::Waiting | Phase::Starting | Phase::Running)
            || service.order.as_ref().is_some_and(|it| it.1.goal == Goal::Stop);
        let is_unsearched = !is_started && self.needs_search(name);
        !self.is_wanted_here(name) || is_outdated || has_lost_partner || is_ending || is_unsearched
    }

    fn may_start(&self, now: Time, name: &str, started: &[&str]) -> bool {
        let node = self.me.node;
        let is_its_turn = self.services[name].line.turn().is_some_and(|(first, _, start)| {
            Some(first) == self.services[name].holder_on(node) && start <= now
        });
        let has_partner = self.partner_of(name).is_none_or(|(name, partner)| {
            partner.is_some_and(|it| it.phase_on(node) == Some(Phase::Running))
                && !self.must_stop(name, self.services.len())
        });
        let is_in_the_way = |(other, service): (&String, &Tracked)| {
            let is_waiting =
                service.phase_on(node) == Some(Phase::Waiting) && !service.is_started_on(node);
            let is_here = service.record.is_some() && !is_waiting || started.contains(&&**other);
            let rules = self.rules(name).zip(self.rules(other));
            is_here && rules.is_some_and(|(ours, theirs)| are_apart((name, ours), (other, theirs)))
        };
        is_its_turn
            && has_partner
            && self.view.is_open
            && self.rival_of(now, name).is_none()
            && self.blockers(now, name, node).is_empty()
            && !self.services.iter().any(is_in_the_way)
    }

    fn give_orders(&mut self, now: Time) {
        let node = self.me.node;
        let held = Vec::from_iter(
            self.services.iter().filter_map(|(name, it)| Some((name, it, it.holder_on(node)?))),
        );
        if held.iter().any(|(_, service, holder)| !service.states.contains_key(holder)) {
            return;
        }
        let (mut orders, mut started) = (Vec::new(), Vec::new());
        for &(name, service, holder) in &held {
            let is_needed = |&(other, dependent, _): &(&String, &Tracked, _)| {
                let is_leaving_too = self.choices.mode(other) != Mode::Unmanaged || self.is_leaving;
                let is_dependent = self.partner_of(other).is_some_and(|it| it.0 == name);
                // In a circle of partners, none could be the first to stop.
                let has_root = self.partner_of(self.root_of(other)).is_none();
                is_dependent && has_root && is_leaving_too && dependent.is_started_on(node)
            };
            let goal = match self.must_stop(name, self.services.len()) {
                true if service.is_started_on(node) && held.iter().any(is_needed) => continue,
                true => Goal::Stop,
                false if self.choices.mode(name) == Mode::Unmanaged => Goal::Unmanaged,
                false if service.is_started_on(node) || self.may_start(now, name, &started) => {
                    Goal::Run
                }
                false => continue,
            };
            started.extend((goal == Goal::Run).then_some(&**name));
            let state = &service.states[&holder];
            let is_update = |it: &&crate::Service| {
                it.rules.digest != state.digest
                    && it.rules.resources_digest == state.resources_digest
            };
            let definition =
                self.files.services.get(name).filter(is_update).map(|it| it.definition.clone());
            orders.push((name.clone(), holder, Order { goal, definition }));
        }
        for (name, holder, order) in orders {
            let last = &mut self.services.get_mut(&name).expect("it is tracked").order;
            if last.as_ref().is_none_or(|it| it.1 != order) {
                *last = Some((holder, order, false));
            }
        }
    }
}
