//! Members whose messages and changes come in any order that the transport allows, and whose
//! sequencers die in quick succession. The simulator has real nodes, but seldom gets this far.

use std::collections::{BTreeMap, VecDeque};

use hidra_broadcast_core::{Change, Event, Member};

const MEMBERS: usize = 6;

struct Process {
    member: Member<usize, ()>,
    changes: VecDeque<Change<usize, ()>>,
    sent: u8,
}

#[derive(Default)]
struct Group {
    /// Oldest first.
    living: BTreeMap<usize, Process>,
    joinings: Vec<Change<usize, ()>>,
    stamp: u64,
    lines: BTreeMap<(usize, usize), VecDeque<Vec<u8>>>,
    /// Each member's deliveries from its joining on: a sender and a number, or a stamp.
    delivered: BTreeMap<usize, Vec<(Option<usize>, u64)>>,
}

impl Group {
    fn change(&mut self, address: usize, departure: Option<()>) {
        self.stamp += 1;
        let change = Change { address, stamp: self.stamp, departure };
        if departure.is_some() {
            self.living.remove(&address);
            self.lines.retain(|line, _| line.1 != address);
        } else {
            let changes = self.living.keys().map(|&older| self.joinings[older]).collect();
            self.living.insert(address, Process { member: Member::new(address), changes, sent: 0 });
            self.joinings.push(change);
        }
        self.living.values_mut().for_each(|process| process.changes.push_back(change));
    }

    /// Gives a member its next change, or else its next message from `from`.
    fn step(&mut self, me: usize, from: Option<usize>) {
        let Some(Process { member, changes, .. }) = self.living.get_mut(&me) else { return };
        match from.map(|from| (from, self.lines.entry((from, me)).or_default().pop_front())) {
            None => changes.pop_front().into_iter().for_each(|it| member.handle_change(it)),
            Some((from, Some(bytes))) => member.handle_message(from, &bytes),
            Some((_, None)) => {}
        }
        member.flush(&mut |to, bytes: &[u8]| {
            self.lines.entry((me, to)).or_default().push_back(bytes.into());
            true
        });
        for event in member.take_events() {
            let delivered = self.delivered.entry(me).or_default();
            match event {
                Event::Change(it) if it.stamp < self.joinings[me].stamp => {}
                Event::Change(it) => delivered.push((None, it.stamp)),
                Event::Messages(from, batch) => {
                    delivered.extend(batch.messages().map(|it| (Some(from), it[0].into())));
                }
            }
        }
    }

    fn settle(&mut self) {
        let sources = || (0..MEMBERS).map(Some).chain([None]);
        for _ in 0..40 {
            (0..MEMBERS).for_each(|me| sources().for_each(|from| self.step(me, from)));
        }
    }

    /// Each thing has one predecessor and one successor, whoever delivers it.
    fn check(&self, seed: u64) {
        let (mut before, mut after) = (BTreeMap::new(), BTreeMap::new());
        for pair in self.delivered.values().flat_map(|items| items.windows(2)) {
            assert_eq!(*after.entry(pair[0]).or_insert(pair[1]), pair[1], "seed {seed}");
            assert_eq!(*before.entry(pair[1]).or_insert(pair[0]), pair[0], "seed {seed}");
        }
        for (&me, process) in &self.living {
            let items = &self.delivered[&me];
            let own = items.iter().filter(|it| it.0 == Some(me)).map(|it| it.1);
            assert!(own.eq(0..process.sent.into()), "seed {seed}: {me} lost or repeated its own");
            assert!(!after.contains_key(items.last().unwrap()), "seed {seed}: {me} lacks some");
        }
    }
}

#[test]
fn all_keep_one_order_and_lose_nothing() {
    for seed in 0..20_000 {
        let (mut group, mut dice) = (Group::default(), fastrand::Rng::with_seed(seed));
        (0..3).for_each(|address| group.change(address, None));
        // Some links deliver nothing for as long as the faults last.
        let slow = dice.u64(..) & dice.u64(..);
        for _ in 0..1_500 {
            let (me, from) = (dice.usize(..MEMBERS), dice.usize(..MEMBERS));
            let oldest = group.living.keys().next().copied().filter(|_| group.living.len() > 1);
            match dice.u32(..1000) {
                0..=2 => oldest.into_iter().for_each(|oldest| group.change(oldest, Some(()))),
                3..=6 if group.joinings.len() < MEMBERS => group.change(group.joinings.len(), None),
                7..=25 => group.living.get_mut(&me).into_iter().for_each(|process| {
                    process.member.broadcast(&[process.sent]);
                    process.sent += 1;
                }),
                26..=200 => group.step(me, None),
                _ if from >= 1 && (slow >> (from * MEMBERS + me)) & 1 == 1 => {}
                _ => group.step(me, Some(from)),
            }
        }
        group.settle();
        group.check(seed);
    }
}
