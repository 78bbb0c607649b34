//! What really runs, and invariant 22: no service has resources on two nodes, or under two tokens.

use std::collections::BTreeMap;

use crate::{Id, Time};

struct Resource {
    token: u64,
    /// It may be there in part, until its start has ended.
    is_up: bool,
    /// When the kernel has ended it, unless its keeper puts that off.
    gone_at: Time,
}

/// By node, service and place in the service's order.
#[derive(Default)]
pub struct Resources {
    all: BTreeMap<(Id, String, usize), Resource>,
    tokens: BTreeMap<String, u64>,
    frozen_since: BTreeMap<Id, Time>,
}

impl Resources {
    fn alive(&self, now: Time) -> impl Iterator<Item = (&(Id, String, usize), &Resource)> {
        self.all
            .iter()
            .filter(move |(key, it)| it.gone_at > *self.frozen_since.get(&key.0).unwrap_or(&now))
    }

    pub fn nodes_of<'a>(&'a self, service: &'a str, now: Time) -> impl Iterator<Item = Id> + 'a {
        self.alive(now).filter(move |it| it.0 .1 == service).map(|it| it.0 .0)
    }

    /// How many of its resources a search would stop.
    pub fn extent(&self, node: Id, service: &str, now: Time) -> usize {
        let here = self.alive(now).filter(|it| it.0 .0 == node && it.0 .1 == service);
        here.map(|it| it.0 .2 + 1).max().unwrap_or(0)
    }

    pub fn whole(&self, service: &str, count: usize, now: Time) -> Option<(Id, u64)> {
        let mut up = self.alive(now).filter(|it| it.0 .1 == service && it.1.is_up);
        up.nth(count - 1).map(|(key, it)| (key.0, it.token))
    }

    pub fn begin(
        &mut self,
        (node, service, index): (Id, &str, usize),
        token: u64,
        now: Time,
        gone_at: Time,
    ) {
        for ((other, _, place), it) in self.alive(now).filter(|it| it.0 .1 == service) {
            assert!(
                (*other, it.token) == (node, token) && *place < index,
                "invariant 22: {service} starts resource {index} on node {node}, and has {place} on node {other}"
            );
        }
        self.all.retain(|key, it| key.0 != node || it.gone_at > now);
        let last = self.tokens.insert(service.into(), token);
        assert!(last <= Some(token), "invariant 22: the token of {service} has gone back");
        self.all.insert((node, service.into(), index), Resource { token, is_up: false, gone_at });
    }

    pub fn set_up(&mut self, (node, service, index): (Id, &str, usize)) {
        self.all.entry((node, service.into(), index)).and_modify(|it| it.is_up = true);
    }

    pub fn end(&mut self, (node, service, index): (Id, &str, usize)) {
        self.all.remove(&(node, service.into(), index));
    }

    /// Sets when those that end with the lease are gone.
    pub fn keep(&mut self, node: Id, service: &str, gone_at: Time) {
        let here = self.all.iter_mut().filter(|it| it.0 .0 == node && it.0 .1 == service);
        here.filter(|it| it.1.gone_at != Time::MAX).for_each(|it| it.1.gone_at = gone_at);
    }

    pub fn freeze(&mut self, node: Id, now: Time) {
        self.frozen_since.insert(node, now);
    }

    pub fn thaw(&mut self, node: Id, now: Time) {
        let Some(since) = self.frozen_since.remove(&node) else { return };
        let here = self.all.iter_mut().filter(|it| it.0 .0 == node);
        here.for_each(|it| it.1.gone_at = it.1.gone_at.saturating_add(now - since));
    }

    pub fn lose_power(&mut self, node: Id) {
        self.all.retain(|key, _| key.0 != node);
        self.frozen_since.remove(&node);
    }
}
