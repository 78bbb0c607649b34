//! Where each service is to run. This is a function of the managers' reports, so all managers reach the
//! same answer once those have arrived. Until then they may differ, which costs only time.

use std::collections::BTreeMap;

use crate::{name_nodes, Mode, NodeId, Nodes, Rules, View};

/// What a node with a manager can do for a service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Offer {
    Ready,
    /// It could start the service only after a wait.
    Soon,
    /// It has failed there, and may be tried again if no other node is better.
    Retry,
    Failed,
    NoFile,
    /// The node is drained, is going down or is being fenced.
    Unavailable,
}

pub struct Facts<'a> {
    pub rules: &'a Rules,
    pub mode: Mode,
    pub moved_to: Option<NodeId>,
    /// The node of its first holder.
    pub current: Option<NodeId>,
    pub offers: BTreeMap<NodeId, Offer>,
    pub view: &'a View,
    /// Why it may start nowhere.
    pub refusal: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Decision {
    pub node: Option<NodeId>,
    /// Where it is to move shortly.
    pub next: Option<NodeId>,
    pub reason: String,
}

type Services<'a> = BTreeMap<&'a str, Facts<'a>>;

fn decide(node: Option<NodeId>, reason: impl Into<String>) -> Decision {
    Decision { node, next: None, reason: reason.into() }
}

impl Facts<'_> {
    /// The decision about one that no manager may touch.
    fn fixed(&self) -> Option<Decision> {
        match self.current {
            _ if self.mode == Mode::Unmanaged => {
                Some(decide(self.current, "an operator left it unmanaged"))
            }
            Some(node) if !self.offers.contains_key(&node) => {
                Some(decide(self.current, format!("it stays, since node {node} has no manager")))
            }
            _ => None,
        }
    }

    fn hindrance(&self, node: NodeId) -> Option<&'static str> {
        match self.offers.get(&node) {
            _ if !self.rules.allows(node) => Some("it may not run on"),
            None if !self.view.has(node) => Some("the cluster is without"),
            None => Some("no manager runs on"),
            Some(Offer::Failed) => Some("it has failed on"),
            Some(Offer::NoFile) => Some("its file is missing on"),
            Some(Offer::Unavailable) => Some("nothing may start on"),
            Some(Offer::Ready | Offer::Soon | Offer::Retry) => None,
        }
    }

    fn has_failed_on(&self, node: NodeId) -> bool {
        match self.offers.get(&node) {
            Some(Offer::Retry) => self.current != Some(node),
            offer => offer == Some(&Offer::Failed),
        }
    }

    /// The decision about one that is not to run, or that may not be touched.
    fn foregone(&self) -> Option<Decision> {
        let refusal = self.refusal.as_ref().filter(|_| self.current.is_none());
        self.fixed()
            .or((self.mode == Mode::Stopped).then(|| decide(None, "an operator stopped it")))
            .or(refusal.map(|it| decide(None, it)))
    }
}

/// `hosts` are all nodes that can run services.
pub fn place<'a>(services: &Services<'a>, hosts: &Nodes) -> BTreeMap<&'a str, Decision> {
    let mut roots = Vec::from_iter(services.iter().filter(|it| it.1.rules.with.is_none()));
    // One that runs keeps its place against one that does not.
    roots.sort_by_key(|(_, facts)| (facts.fixed().is_none(), facts.current.is_none()));
    let mut decisions = BTreeMap::new();
    for (&root, _) in roots {
        let family = family_of(services, root);
        decisions.insert(root, place_root(services, hosts, &family, &decisions));
        for &name in &family[1..] {
            let partner = services[name].rules.with.as_deref().expect("it is no root");
            let decision = follow(&services[name], partner, decisions[partner].node);
            decisions.insert(name, decision);
        }
    }
    // Their partners have no file, or the nodes' files differ and make a circle.
    for (&name, facts) in services {
        let partner = facts.rules.with.as_deref().unwrap_or_default();
        decisions.entry(name).or_insert_with(|| follow(facts, partner, None));
    }
    decisions
}

/// A service, and all that must be with it. Each comes after its partner.
fn family_of<'a>(services: &Services<'a>, root: &'a str) -> Vec<&'a str> {
    let (mut family, mut next) = (vec![root], 0);
    while let Some(&partner) = family.get(next) {
        let dependents = services.iter().filter(|it| it.1.rules.with.as_deref() == Some(partner));
        family.extend(dependents.map(|it| *it.0));
        next += 1;
    }
    family
}

pub fn are_apart(
    (first, first_rules): (&str, &Rules),
    (second, second_rules): (&str, &Rules),
) -> bool {
    first_rules.apart.iter().any(|it| it == second)
        || second_rules.apart.iter().any(|it| it == first)
}

fn follow(facts: &Facts, partner: &str, node: Option<NodeId>) -> Decision {
    facts.foregone().unwrap_or_else(|| match node.map(|it| (it, facts.hindrance(it))) {
        None => decide(None, format!("it must be with {partner}, which runs nowhere")),
        Some((node, Some(why))) => {
            decide(None, format!("it must be with {partner}, and {why} node {node}"))
        }
        Some(_) => decide(node, format!("it is with {partner}")),
    })
}

fn place_root(
    services: &Services,
    hosts: &Nodes,
    family: &[&str],
    decided: &BTreeMap<&str, Decision>,
) -> Decision {
    let (root, dependents) =
        (&services[family[0]], || family[1..].iter().map(|&it| (it, &services[it])));
    if let Some(decision) = root.foregone() {
        return decision;
    }
    let anchor = dependents().find(|it| it.1.current.is_some() && it.1.fixed().is_some());
    if let Some((name, _)) = anchor.filter(|it| it.1.current == root.current) {
        return decide(root.current, format!("it stays with {name}, which is unmanaged"));
    }

    let is_taken = |node| {
        let is_there = |name: &str, facts: &Facts| match decided.get(name) {
            Some(decision) => decision.node == Some(node),
            None => facts.current == Some(node) && root.current != Some(node),
        };
        let mut others =
            services.iter().filter(|it| !family.contains(it.0) && is_there(it.0, it.1));
        others.any(|(&other, facts)| {
            let mut wanted = family.iter().filter(|&&it| services[it].mode != Mode::Stopped);
            wanted.any(|&it| are_apart((it, services[it].rules), (other, facts.rules)))
        })
    };
    let hindrance = |node| {
        let is_refused = root.refusal.is_some() && root.current != Some(node);
        root.hindrance(node)
            .or(is_refused.then_some("it may not start on"))
            .or(is_taken(node).then_some("it must be apart from a service on"))
    };
    let rank = |&node: &NodeId| {
        let is_left_out = |it: &Facts| {
            it.mode == Mode::Started && (!it.rules.allows(node) || it.has_failed_on(node))
        };
        let is_current = root.current == Some(node);
        let load = |(name, facts): (&&str, &Facts)| {
            decided.get(name).map_or(facts.current, |it| it.node) == Some(node)
        };
        (
            dependents().filter(|it| is_left_out(it.1)).count(),
            root.has_failed_on(node),
            root.moved_to != Some(node),
            !is_current && !root.rules.failback,
            root.rules.nodes.iter().position(|&it| it == node),
            !is_current,
            services.iter().filter(|&it| load(it)).count(),
        )
    };
    let Some(node) = hosts.iter().copied().filter(|&it| hindrance(it).is_none()).min_by_key(rank)
    else {
        let mut hindered = BTreeMap::<_, Nodes>::new();
        for &node in hosts.iter().filter(|&&it| root.rules.allows(it)) {
            hindered.entry(hindrance(node).unwrap_or_default()).or_default().insert(node);
        }
        let reasons = hindered.iter().map(|(why, nodes)| format!("{why} {}", name_nodes(nodes)));
        return decide(
            None,
            Some(Vec::from_iter(reasons).join("; "))
                .filter(|it| !it.is_empty())
                .unwrap_or("none of its nodes is in the cluster".into()),
        );
    };
    // It would be down for as long as the other node has to wait.
    let is_well = |&it: &NodeId| {
        root.offers.get(&it) == Some(&Offer::Ready)
            && hindrance(it).is_none()
            && rank(&it).0 <= rank(&node).0
    };
    if root.offers.get(&node) == Some(&Offer::Soon) && root.current.as_ref().is_some_and(is_well) {
        return Decision {
            next: Some(node),
            ..decide(root.current, format!("it moves once node {node} is ready"))
        };
    }
    let reason = match root.moved_to.or(root.rules.nodes.first().copied()) {
        _ if root.moved_to == Some(node) => "an operator moved it there".into(),
        Some(best) if best == node => "that is its first choice".into(),
        Some(best) => {
            match hindrance(best).or(root.has_failed_on(best).then_some("it has failed on")) {
                Some(why) => format!("{why} node {best}"),
                None if rank(&best).0 > rank(&node).0 => {
                    format!("a service that must be with it cannot run on node {best}")
                }
                None => "it does not fail back".into(),
            }
        }
        None => "it may run on any node".into(),
    };
    decide(Some(node), reason)
}
