//! The switch, and what it does to frames.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::rc::Rc;

use fastrand::Rng;
use hidra_core::wire::HEADER_BYTES;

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
}

impl Kind {
    pub(crate) fn of_control(frame: &[u8]) -> Self {
        use Kind::*;
        const KINDS: [Kind; 15] = [
            Join, Change, Alive, SetMem, NewMem, Step, EndS, EndP, Ping, Lease, Echo, Here, Outbid,
            Goodbye, Refuse,
        ];
        KINDS[usize::from(frame[HEADER_BYTES]) - 1]
    }
}

/// A frame on its way to one machine.
#[derive(Clone, Debug)]
pub struct Packet {
    /// The sending machine.
    pub from: Id,
    /// The receiving machine.
    pub to: Id,
    /// What it is.
    pub kind: Kind,
    /// Its bytes.
    pub bytes: Rc<[u8]>,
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

type Rule = Box<dyn FnMut(&Packet) -> Fate>;

/// The links between all machines.
pub struct Network {
    /// The present weather.
    pub weather: Weather,
    /// The packets that a rule has kept.
    pub kept: Vec<Packet>,
    cuts: HashSet<(Id, Id)>,
    rule: Option<Rule>,
}

impl Network {
    pub(crate) fn new() -> Self {
        Self { weather: Weather::FAIR, kept: Vec::new(), cuts: HashSet::new(), rule: None }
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

    /// Ends all cuts and the rule.
    pub fn heal(&mut self) {
        self.cuts.clear();
        self.rule = None;
    }

    /// The delays after which copies of `packet` arrive.
    pub(crate) fn route(&mut self, packet: &Packet, rng: &mut Rng) -> [Option<Time>; 2] {
        if self.cuts.contains(&(packet.from, packet.to)) {
            return [None; 2];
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
                rng.u64(weather.delay.clone()) + rng.u64(..=straggle)
            })
        })
    }
}
