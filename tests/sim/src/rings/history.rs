//! What the daemons have told their clients, checked as it comes: invariant 25.

use std::collections::{BTreeMap, BTreeSet};

use hidra_corosync_core::{Event, Nodes, Process, Reason, Ring};

use crate::{Id, World};

pub type Table = BTreeSet<(Vec<u8>, Process)>;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Item {
    Message(Vec<u8>, Process, u64),
    Change(Vec<u8>, Process, Reason),
}

/// One ring that daemons have shared.
struct Shared {
    ring: Ring,
    /// The groups at its beginning.
    table: Table,
    /// The most that any member has delivered in it.
    items: Vec<Item>,
    /// For each member, the ring that it came from, how much it had delivered there, and who it said had stayed.
    origins: BTreeMap<Id, (Option<u64>, usize, Nodes)>,
}

/// The shared rings, by the last stamp before each.
#[derive(Default)]
pub struct History(BTreeMap<u64, Shared>);

/// What one daemon's clients can know from its events alone.
pub struct Observer {
    node: Id,
    /// That of the broadcast's last change.
    pub stamp: u64,
    pub next_key: Option<u64>,
    key: Option<u64>,
    ring: Ring,
    delivered: usize,
    pub table: Table,
    /// What they were last told, unless a ring has come since.
    quorum: Option<bool>,
    /// How many messages its own clients have sent, and how many of those they have got.
    pub sent: u64,
    pub returned: u64,
}

impl Observer {
    pub fn new(node: Id) -> Self {
        let ring = Ring { number: 1, members: [node].into() };
        Self {
            node,
            stamp: 0,
            next_key: None,
            key: None,
            ring,
            delivered: 0,
            table: Table::new(),
            quorum: Some(false),
            sent: 0,
            returned: 0,
        }
    }

    pub fn observe(&mut self, world: &World, history: &mut History, event: Event) {
        let node = self.node;
        match event {
            Event::Message { group, from, bytes, .. } => {
                let number = u64::from_le_bytes(*bytes.first_chunk().unwrap());
                assert!(
                    self.table.contains(&(group.into(), from)),
                    "invariant 25: node {node} has a message of no member"
                );
                if from.node == node {
                    assert_eq!(
                        number, self.returned,
                        "invariant 25: node {node} gets its own out of order"
                    );
                    self.returned += 1;
                }
                self.deliver(history, Item::Message(group.into(), from, number));
            }
            Event::Group { group, members, changed, reason } => {
                for &process in changed {
                    let entry = (group.to_vec(), process);
                    let is_news = if reason.is_arrival() {
                        self.table.insert(entry)
                    } else {
                        self.table.remove(&entry)
                    };
                    assert!(
                        is_news,
                        "invariant 25: node {node} is told {reason:?} of {process:?} twice"
                    );
                    if !matches!(reason, Reason::NodeDown | Reason::NodeUp) {
                        self.deliver(history, Item::Change(group.into(), process, reason));
                    }
                }
                let known = self.table.iter().filter(|it| it.0 == group).map(|it| &it.1);
                assert!(
                    known.eq(members),
                    "invariant 25: node {node} has members that never joined"
                );
            }
            Event::Ring { ring, left, joined } => {
                world.say(format_args!(
                    "node {node}: {ring:?}, without {left:?} and with {joined:?}"
                ));
                self.begin(history, ring, left, joined);
                self.quorum = None;
            }
            Event::Quorum { ring, is_quorate } => {
                world.say(format_args!("node {node}: quorate: {is_quorate}"));
                let voters =
                    Vec::from_iter(ring.members.iter().chain(&world.setup.witnesses).copied());
                assert!(
                    !is_quorate || world.setup.charter().is_quorum(&voters),
                    "invariant 26: node {node} lacks the votes"
                );
                self.quorum = Some(is_quorate);
                assert_eq!(
                    *ring, self.ring,
                    "invariant 25: node {node} has the quorum of another ring"
                );
            }
            Event::Kill { .. } | Event::Reload => unreachable!("nobody asks for it"),
        }
    }

    pub fn is_quorate(&self) -> bool {
        self.quorum == Some(true)
    }

    pub fn end_turn(&self) {
        assert!(
            self.quorum.is_some(),
            "invariant 26: node {} has told of a ring, and not of its quorum",
            self.node
        );
    }

    fn deliver(&mut self, history: &mut History, item: Item) {
        let Some(Shared { items, .. }) = self.key.and_then(|it| history.0.get_mut(&it)) else {
            return;
        };
        if items.len() == self.delivered {
            items.push(item.clone());
        }
        assert_eq!(
            items[self.delivered], item,
            "invariant 25: node {} has another order",
            self.node
        );
        self.delivered += 1;
    }

    fn begin(&mut self, history: &mut History, ring: &Ring, left: &Nodes, joined: &Nodes) {
        let (node, stayed) = (self.node, &self.ring.members - left);
        assert!(
            ring.number > self.ring.number,
            "invariant 25: node {node}'s ring number goes back"
        );
        assert_eq!(
            &stayed | joined,
            ring.members,
            "invariant 25: node {node}'s lists do not add up"
        );
        assert!(
            self.table.iter().all(|it| ring.members.contains(&it.1.node)),
            "invariant 25: a member outlasts its node"
        );
        if let Some(key) = self.next_key {
            let first = || Shared {
                ring: ring.clone(),
                table: self.table.clone(),
                items: Vec::new(),
                origins: BTreeMap::new(),
            };
            let shared = history.0.entry(key).or_insert_with(first);
            assert_eq!(
                (&shared.ring, &shared.table),
                (ring, &self.table),
                "invariant 25: node {node} begins otherwise"
            );
            for (other, (origin, delivered, with)) in &shared.origins {
                let is_together = self.key.is_some() && *origin == self.key;
                let is_right = [stayed.contains(other), with.contains(&node)] == [is_together; 2];
                assert!(
                    is_right,
                    "invariant 25: nodes {node} and {other} are wrong about having stayed together"
                );
                assert!(
                    !is_together || *delivered == self.delivered,
                    "invariant 25: node {node} or {other} lacks some"
                );
            }
            shared.origins.insert(node, (self.key, self.delivered, stayed));
        }
        (self.key, self.ring, self.delivered) = (self.next_key, ring.clone(), 0);
    }
}
