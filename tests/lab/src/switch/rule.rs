//! What may befall a frame on its way from one guest to another.

use std::mem::discriminant;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const LONGEST_DELAY: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Fault {
    Cut,
    Loss { percent: f64 },
    Duplication { percent: f64 },
    Delay { least: Duration, jitter: Duration },
}

/// A fault, and the frames that it strikes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Rule {
    fault: Fault,
    above_bytes: usize,
    ether_type: Option<u16>,
    only_broadcasts: bool,
}

impl Rule {
    fn new(fault: Fault) -> Self {
        Self { fault, above_bytes: 0, ether_type: None, only_broadcasts: false }
    }

    /// Drops every frame.
    pub fn cut() -> Self {
        Self::new(Fault::Cut)
    }

    /// Drops a share of the frames.
    pub fn loss(percent: f64) -> Self {
        Self::new(Fault::Loss { percent })
    }

    /// Delivers a share of the frames twice.
    pub fn duplication(percent: f64) -> Self {
        Self::new(Fault::Duplication { percent })
    }

    /// Holds each frame for `least` plus a random part of `jitter`, which reorders them.
    pub fn delay(least: Duration, jitter: Duration) -> Self {
        Self::new(Fault::Delay { least, jitter })
    }

    /// Spares frames of up to this size, counting the Ethernet header.
    pub fn above(self, bytes: usize) -> Self {
        Self { above_bytes: bytes, ..self }
    }

    /// Spares frames of other EtherTypes.
    pub fn ether_type(self, ether_type: u16) -> Self {
        Self { ether_type: Some(ether_type), ..self }
    }

    /// Spares frames to one address, as a switch's storm control does.
    pub fn broadcasts(self) -> Self {
        Self { only_broadcasts: true, ..self }
    }

    pub(super) fn validate(&self) -> Result<()> {
        match self.fault {
            Fault::Loss { percent } | Fault::Duplication { percent }
                if !(0.0..=100.0).contains(&percent) =>
            {
                Err(Error::Invalid(format!("a percentage must be from 0 to 100, not {percent}")))
            }
            Fault::Delay { least, jitter } if least.max(jitter) > LONGEST_DELAY => {
                Err(Error::Invalid("a delay must be an hour or less".into()))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn replaces(&self, other: &Self) -> bool {
        discriminant(&self.fault) == discriminant(&other.fault)
            && (self.above_bytes, self.ether_type) == (other.above_bytes, other.ether_type)
            && self.only_broadcasts == other.only_broadcasts
    }

    fn strikes(&self, frame: &[u8]) -> bool {
        frame.len() > self.above_bytes
            && (!self.only_broadcasts || frame[0] & 1 == 1)
            && self.ether_type.is_none_or(|wanted| frame[12..14] == wanted.to_be_bytes())
    }
}

/// The delay of each copy of a frame that is to arrive: none if it is lost.
pub(super) fn fate(rules: &[Rule], frame: &[u8], random: &mut fastrand::Rng) -> Vec<Duration> {
    let faults = || rules.iter().filter(|rule| rule.strikes(frame)).map(|rule| rule.fault);
    let mut copies = vec![Duration::ZERO];
    for fault in faults() {
        match fault {
            Fault::Cut => return Vec::new(),
            Fault::Loss { percent } if random.f64() * 100.0 < percent => return Vec::new(),
            Fault::Duplication { percent } if random.f64() * 100.0 < percent => {
                copies.push(Duration::ZERO)
            }
            _ => {}
        }
    }
    for fault in faults() {
        if let Fault::Delay { least, jitter } = fault {
            copies.iter_mut().for_each(|delay| *delay += least + jitter.mul_f64(random.f64()));
        }
    }
    copies
}
