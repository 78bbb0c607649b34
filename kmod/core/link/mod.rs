//! What lies below the monitor and the transport: which paths work, which frames are new, and what
//! to write them in.

mod neighbour;
mod path;
mod prober;
mod replay;

use core::ops::{Index, IndexMut};

pub(crate) use self::prober::Prober;
pub(crate) use self::replay::{ProvenSessions, ReplayStatus, ReplayWindow};
use crate::uapi::MAX_LINKS;

/// One of a node's private networks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Link {
    /// The one that every node has.
    #[default]
    First,
    /// The other.
    Second,
}

impl Link {
    /// In order.
    pub const BOTH: [Self; 2] = [Self::First, Self::Second];

    /// Its place in a table, from 0.
    pub fn index(self) -> usize {
        self as usize
    }

    /// The one that it is not.
    pub fn other(self) -> Self {
        match self {
            Self::First => Self::Second,
            Self::Second => Self::First,
        }
    }
}

/// One link, or both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Links(Option<Link>);

impl Links {
    /// Both.
    pub const BOTH: Self = Self(None);

    /// Only `link`.
    pub fn of(link: Link) -> Self {
        Self(Some(link))
    }

    /// Those of a node that has a second link, or has none.
    pub fn with_second(second: bool) -> Self {
        Self((!second).then_some(Link::First))
    }

    /// Whether `link` is one of them.
    pub fn contains(self, link: Link) -> bool {
        self.0.is_none_or(|only| only == link)
    }
}

impl IntoIterator for Links {
    type Item = Link;
    type IntoIter = core::iter::Flatten<core::array::IntoIter<Option<Link>, 2>>;

    fn into_iter(self) -> Self::IntoIter {
        Link::BOTH.map(|link| self.contains(link).then_some(link)).into_iter().flatten()
    }
}

/// A value for each link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PerLink<T>(pub [T; MAX_LINKS]);

impl<T> Index<Link> for PerLink<T> {
    type Output = T;

    fn index(&self, link: Link) -> &T {
        match (&self.0, link) {
            ([item, _], Link::First) | ([_, item], Link::Second) => item,
        }
    }
}

impl<T> IndexMut<Link> for PerLink<T> {
    fn index_mut(&mut self, link: Link) -> &mut T {
        match (&mut self.0, link) {
            ([item, _], Link::First) | ([_, item], Link::Second) => item,
        }
    }
}
