//! The switch, and what it does to frames.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::rc::Rc;

use fastrand::Rng;
use hidra_core::link::Link;

use crate::capture::Capture;
use crate::checks::replays::Copies;
use crate::{Id, Time, US};

/// The kinds of frame. Those of the monitor have their numbers on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "`hidra_core::wire::control` describes them")]
pub enum Kind {
    Data,
    Join,
    Change,
    Alive,
    SetMem,
    NewMem,
    Step,
    EndS,
    EndP,
    Ping,
    Lease,
    Echo,
    Here,
    Outbid,
    Goodbye,
    Refuse,
    Charter,
    Probe,
    Answer,
    Extend,
    Extended,
    Barred,
}

impl Kind {
    /// The kind of the control frame that `sent` counts and `seen` has yet to. The frame itself
    /// may be encrypted.
    pub(crate) fn catch_up(seen: &mut [u64], sent: &[u64]) -> Self {
        use Kind::*;
        const KINDS: [Kind; 21] = [
            Join, Change, Alive, SetMem, NewMem, Step, EndS, EndP, Ping, Lease, Echo, Here, Outbid,
            Goodbye, Refuse, Charter, Probe, Answer, Extend, Extended, Barred,
        ];
        let counted = |&kind: &Kind| seen[kind as usize] != sent[kind as usize];
        let kind = KINDS.into_iter().find(counted).expect("each frame is counted");
        seen[kind as usize] += 1;
        kind
    }
}

/// A frame on its way to one machine.
#[derive(Clone, Debug)]
pub struct Packet {
    /// The sending machine.
    pub from: Id,
    /// The receiving machine.
    pub to: Id,
    /// The link that it travels on.
    pub link: Link,
    /// What it is.
    pub kind: Kind,
    /// Its bytes.
    pub bytes: Rc<[u8]>,
    /// What the check of replays knows of it.
    pub(crate) copies: Rc<Copies>,
}

/// What a test's rule does with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It goes on its way.
    Pass,
    /// It is lost.
    Drop,
    /// It goes on its way, and a copy is kept for replaying.
    Copy,
    /// It is only kept.
    Hold,
}

/// How the links treat every packet.
#[derive(Clone, Debug)]
pub struct Conditions {
    /// The usual delay. A range reorders.
    pub delay: RangeInclusive<Time>,
    /// The share of packets lost.
    pub loss: f64,
    /// The share that arrive twice.
    pub duplication: f64,
    /// The share that take up to `extra_delay` longer.
    pub delayed: f64,
    /// See `delayed`.
    pub extra_delay: Time,
}

impl Conditions {
    /// A healthy network, which keeps packets in order.
    pub const HEALTHY: Self = Self {
        delay: 50 * US..=50 * US,
        loss: 0.0,
        duplication: 0.0,
        delayed: 0.0,
        extra_delay: 0,
    };
}

/// Something wrong with some of the paths.
#[derive(Clone, Copy, Debug)]
pub struct PathFault {
    /// The link that has it, or both.
    pub link: Option<Link>,
    /// The sender whose packets it hits, or all.
    pub from: Option<Id>,
    /// The receiver whose packets it hits, or all.
    pub to: Option<Id>,
    /// It spares packets of up to this size.
    pub spares_bytes: usize,
    /// The share of the others that it loses.
    pub loss: f64,
    /// How much longer the rest take.
    pub delay: Time,
}

impl PathFault {
    /// Nothing gets through, anywhere.
    pub const TOTAL: Self =
        Self { link: None, from: None, to: None, spares_bytes: 0, loss: 1.0, delay: 0 };

    fn hits(&self, packet: &Packet) -> bool {
        self.link.is_none_or(|link| link == packet.link)
            && self.from.is_none_or(|from| from == packet.from)
            && self.to.is_none_or(|to| to == packet.to)
            && packet.bytes.len() > self.spares_bytes
    }
}

type Rule = Box<dyn FnMut(&Packet) -> Verdict>;

/// The links between all machines.
pub struct Network {
    /// The present conditions.
    pub conditions: Conditions,
    /// The packets that a rule has kept.
    pub kept: Vec<Packet>,
    /// What is wrong besides the conditions and the cuts.
    pub path_faults: Vec<PathFault>,
    cuts: HashSet<(Id, Id)>,
    rule: Option<Rule>,
    capture: Option<Capture>,
}

impl Network {
    pub(crate) fn new() -> Self {
        let (kept, path_faults, cuts) = Default::default();
        Self { conditions: Conditions::HEALTHY, kept, path_faults, cuts, rule: None, capture: None }
    }

    /// Keeps a sample of all packets from now on, lost ones too.
    pub fn start_capture(&mut self) {
        self.capture = Some(Capture::default());
    }

    /// That sample.
    pub fn captured(&self) -> Vec<Packet> {
        self.capture.as_ref().map(Capture::packets).unwrap_or_default()
    }

    /// Pulls one of the machine's cables.
    pub fn unplug(&mut self, id: Id, link: Link) {
        let dead = PathFault { link: Some(link), ..PathFault::TOTAL };
        self.path_faults
            .extend([PathFault { from: Some(id), ..dead }, PathFault { to: Some(id), ..dead }]);
    }

    /// Loses all that `from` sends to `to`.
    pub fn cut(&mut self, from: Id, to: Id) {
        self.cuts.insert((from, to));
    }

    /// Cuts every link between two sides, both ways.
    pub fn partition(&mut self, side: &[Id], other: &[Id]) {
        let pairs = side.iter().flat_map(|&a| other.iter().flat_map(move |&b| [(a, b), (b, a)]));
        self.cuts.extend(pairs);
    }

    /// Lets `rule` decide about each packet that no cut stops.
    pub fn rule(&mut self, rule: impl FnMut(&Packet) -> Verdict + 'static) {
        self.rule = Some(Box::new(rule));
    }

    /// Ends all cuts and path faults, and the rule.
    pub fn heal(&mut self) {
        self.cuts.clear();
        self.path_faults.clear();
        self.rule = None;
    }

    /// The delays after which copies of `packet` arrive.
    pub(crate) fn route(&mut self, packet: &Packet, rng: &mut Rng) -> [Option<Time>; 2] {
        if let Some(capture) = &mut self.capture {
            capture.offer(packet, rng);
        }
        if self.cuts.contains(&(packet.from, packet.to)) {
            return [None; 2];
        }
        let mut path_delay = 0;
        for fault in self.path_faults.iter().filter(|fault| fault.hits(packet)) {
            if rng.f64() < fault.loss {
                return [None; 2];
            }
            path_delay += fault.delay;
        }
        let verdict = self.rule.as_mut().map_or(Verdict::Pass, |rule| rule(packet));
        if matches!(verdict, Verdict::Copy | Verdict::Hold) {
            self.kept.push(packet.clone());
        }
        let conditions = &self.conditions;
        if matches!(verdict, Verdict::Drop | Verdict::Hold) || rng.f64() < conditions.loss {
            return [None; 2];
        }
        [true, rng.f64() < conditions.duplication].map(|arrives| {
            arrives.then(|| {
                let extra_delay =
                    if rng.f64() < conditions.delayed { conditions.extra_delay } else { 0 };
                path_delay + rng.u64(conditions.delay.clone()) + rng.u64(..=extra_delay)
            })
        })
    }
}
