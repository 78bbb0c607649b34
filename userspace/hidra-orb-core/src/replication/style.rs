//! The ways in which replicas can share an object's work. All use one log, and recover alike.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::index::Index;
use crate::{Error, ErrorKind, Time};

/// How an object is replicated. It is chosen when the object is created. `docs/styles.md` compares
/// them.
// The order is part of the wire format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Style {
    /// Any replica runs a write, and the others apply its update.
    #[default]
    CoordinatorCohort,
    /// Every replica runs every write, in one order.
    Active,
    /// The primary runs all calls, and answers once its backups hold the update.
    Passive,
    /// The same, but it answers ahead of its backups.
    Asynchronous {
        /// By so many writes at most, which are lost if the primary is.
        max_loss: u32,
    },
    /// Several replicas run each call, and the object halts unless they agree.
    Checked {
        /// One more than this run it, so that this many can be wrong without harm.
        k: u8,
        /// How long each may take.
        patience_ms: u32,
    },
}

impl Style {
    /// [`Self::Checked`], with a patience of ten seconds.
    pub const fn checked(k: u8) -> Self {
        Self::Checked { k, patience_ms: 10_000 }
    }

    /// Whether other replicas run a call after the serializer has. They must find the state that
    /// it found, so no two writes overlap.
    pub(super) fn reruns(self) -> bool {
        matches!(self, Self::Active | Self::Checked { .. })
    }

    pub(super) fn has_primary(self) -> bool {
        matches!(self, Self::Passive | Self::Asynchronous { .. })
    }

    /// How many records a program's reply may be ahead of the commit.
    pub(super) fn max_loss(self) -> Index {
        match self {
            Self::Asynchronous { max_loss } => max_loss.into(),
            _ => 0,
        }
    }

    /// How many replicas check the serializer, and how long each has.
    pub(super) fn checks(self) -> Option<(usize, Time)> {
        let Self::Checked { k, patience_ms } = self else { return None };
        Some((k.into(), Time::from_millis(patience_ms.into())))
    }
}

/// `coordinator-cohort`, `active`, `passive`, `asynchronous:MAX_LOSS` or `checked:K`.
impl FromStr for Style {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.to_ascii_lowercase();
        let style = match lower.split_once(':') {
            None => [Self::CoordinatorCohort, Self::Active, Self::Passive]
                .into_iter()
                .find(|style| style.to_string() == lower),
            Some(("asynchronous", it)) => {
                it.parse().ok().map(|max_loss| Self::Asynchronous { max_loss })
            }
            Some(("checked", k)) => k.parse().ok().filter(|&k| k > 0).map(Self::checked),
            Some(_) => None,
        };
        style.ok_or_else(|| {
            let message = format!(
                "{text:?} is no style; use coordinator-cohort, active, passive, \
                 asynchronous:MAX_LOSS, or checked:K with K from 1 to 255"
            );
            Error::refused(ErrorKind::BadValue, message)
        })
    }
}

impl fmt::Display for Style {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CoordinatorCohort => f.write_str("coordinator-cohort"),
            Self::Active => f.write_str("active"),
            Self::Passive => f.write_str("passive"),
            Self::Asynchronous { max_loss } => write!(f, "asynchronous:{max_loss}"),
            Self::Checked { k, .. } => write!(f, "checked:{k}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_style_is_read_as_it_is_shown_in_either_case() {
        for text in ["coordinator-cohort", "active", "passive", "asynchronous:64", "checked:2"] {
            assert_eq!(text.to_uppercase().parse::<Style>().unwrap().to_string(), text);
        }
        for text in ["", "activ", "active:1", "asynchronous", "checked:0", "checked:256"] {
            assert!(text.parse::<Style>().unwrap_err().message().contains("is no style"));
        }
    }
}
