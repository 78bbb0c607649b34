//! The switch, and what it does to frames.

use std::cell::Cell;
use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::rc::Rc;

use fastrand::Rng;
use hidra_core::link::Link;

use crate::tape::Tape;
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
    /// The kind of the control frame that `sent` counts and `tally` has yet to. The frame itself
    /// may be encrypted.
    pub(crate) fn catch_up(tally: &mut [u64], sent: &[u64]) -> Self {
        use Kind::*;
        const KINDS: [Kind; 21] = [
            Join, Change, Alive, SetMem, NewMem, Step, EndS, EndP, Ping, Lease, Echo, Here, Outbid,
            Goodbye, Refuse, Charter, Probe, Answer, Extend, Extended, Barred,
        ];
        let counted = |&kind: &Kind| tally[kind as usize] != sent[kind as usize];
        let kind = KINDS.into_iter().find(counted).expect("each frame is counted");
        tally[kind as usize] += 1;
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
    /// Whether the receiving machine has acted on any copy, on any link.
    pub(crate) taken: Rc<Cell<bool>>,
}

/// What a test's rule does with a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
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
pub struct Weather {
    /// The usual delay. A range reorders.
    pub delay: RangeInclusive<Time>,
    /// The share of packets lost.
    pub loss: f64,
    /// The share that arrive twice.
    pub duplication: f64,
    /// The share that take up to `straggle` longer.
    pub stragglers: f64,
    /// See `stragglers`.
    pub straggle: Time,
}

impl Weather {
    /// A healthy network, which keeps packets in order.
    pub const FAIR: Self = Self {
        delay: 50 * US..=50 * US,
        loss: 0.0,
        duplication: 0.0,
        stragglers: 0.0,
        straggle: 0,
    };
}

/// Something wrong with some of the paths.
#[derive(Clone, Copy, Debug)]
pub struct Flaw {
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

impl Flaw {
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

type Rule = Box<dyn FnMut(&Packet) -> Fate>;

/// The links between all machines.
pub struct Network {
    /// The present weather.
    pub weather: Weather,
    /// The packets that a rule has kept.
    pub kept: Vec<Packet>,
    /// What is wrong besides the weather and the cuts.
    pub flaws: Vec<Flaw>,
    cuts: HashSet<(Id, Id)>,
    rule: Option<Rule>,
    tape: Option<Tape>,
}

impl Network {
    pub(crate) fn new() -> Self {
        let (kept, flaws, cuts) = Default::default();
        Self { weather: Weather::FAIR, kept, flaws, cuts, rule: None, tape: None }
    }

    /// Keeps a sample of all packets from now on, lost ones too.
    pub fn start_taping(&mut self) {
        self.tape = Some(Tape::default());
    }

    /// That sample.
    pub fn taped(&self) -> Vec<Packet> {
        self.tape.as_ref().map(Tape::packets).unwrap_or_default()
    }

    /// Pulls one of the machine's cables.
    pub fn unplug(&mut self, id: Id, link: Link) {
        let dead = Flaw { link: Some(link), ..Flaw::TOTAL };
        self.flaws.extend([Flaw { from: Some(id), ..dead }, Flaw { to: Some(id), ..dead }]);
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
    pub fn rule(&mut self, rule: impl FnMut(&Packet) -> Fate + 'static) {
        self.rule = Some(Box::new(rule));
    }

    /// Ends all cuts and flaws, and the rule.
    pub fn heal(&mut self) {
        self.cuts.clear();
        self.flaws.clear();
        self.rule = None;
    }

    /// The delays after which copies of `packet` arrive.
    pub(crate) fn route(&mut self, packet: &Packet, rng: &mut Rng) -> [Option<Time>; 2] {
        if let Some(tape) = &mut self.tape {
            tape.offer(packet, rng);
        }
        if self.cuts.contains(&(packet.from, packet.to)) {
            return [None; 2];
        }
        let mut detour = 0;
        for flaw in self.flaws.iter().filter(|flaw| flaw.hits(packet)) {
            if rng.f64() < flaw.loss {
                return [None; 2];
            }
            detour += flaw.delay;
        }
        let fate = self.rule.as_mut().map_or(Fate::Pass, |rule| rule(packet));
        if matches!(fate, Fate::Copy | Fate::Hold) {
            self.kept.push(packet.clone());
        }
        let weather = &self.weather;
        if matches!(fate, Fate::Drop | Fate::Hold) || rng.f64() < weather.loss {
            return [None; 2];
        }
        [true, rng.f64() < weather.duplication].map(|arrives| {
            arrives.then(|| {
                let straggle = if rng.f64() < weather.stragglers { weather.straggle } else { 0 };
                detour + rng.u64(weather.delay.clone()) + rng.u64(..=straggle)
            })
        })
    }
}
