//! Ranges of keys, and choosing among their entries. The store and its clients both sort with this.

use std::ops::{Bound, RangeBounds};

use crate::version::Fields;
use crate::{Condition, Field, KeyRange, Position, Query, Relation, Span, Step, Transaction};

type Bounds<'a> = (Bound<&'a [u8]>, Bound<&'a [u8]>);

impl KeyRange {
    /// One key.
    pub fn key(key: impl Into<Vec<u8>>) -> Self {
        Self { start: key.into(), end: Vec::new() }
    }

    /// The keys that begin with these bytes.
    pub fn prefix(prefix: impl Into<Vec<u8>>) -> Self {
        let start: Vec<u8> = prefix.into();
        let last = start.iter().rposition(|&byte| byte < u8::MAX);
        let end = last.map_or(vec![0], |last| [&start[..last], &[start[last] + 1]].concat());
        Self { start, end }
    }

    /// Whether a key is in it.
    pub fn contains(&self, key: &[u8]) -> bool {
        self.bounds().is_some_and(|bounds| RangeBounds::<[u8]>::contains(&bounds, key))
    }

    /// There are none if it ends before it starts.
    pub(crate) fn bounds(&self) -> Option<Bounds> {
        let end = match &self.end[..] {
            [] => Bound::Included(&self.start[..]),
            [0] => Bound::Unbounded,
            end if *end > *self.start => Bound::Excluded(end),
            _ => return None,
        };
        Some((Bound::Included(&self.start), end))
    }
}

impl Position {
    /// The point at which a revision begins.
    pub fn before(revision: i64) -> Self {
        Self { revision, index: 0 }
    }
}

impl Span {
    const ANY: Self = Self { least: 0, most: 0 };

    fn contains(self, revision: i64) -> bool {
        revision >= self.least && (self.most == 0 || revision <= self.most)
    }
}

impl Query {
    /// All entries that the range has now, in the order of their keys.
    pub fn of(keys: KeyRange) -> Self {
        Self {
            keys,
            revision: 0,
            created: Span::ANY,
            modified: Span::ANY,
            candidates: 0,
            sort_by: Field::Key,
            is_descending: false,
            limit: 0,
            keys_only: false,
            count_only: false,
        }
    }

    pub(crate) fn admits(&self, entry: Fields) -> bool {
        self.created.contains(entry.create_revision) && self.modified.contains(entry.mod_revision)
    }

    /// How many of the admitted entries [`Self::arrange`] needs, in the order of their keys.
    pub(crate) fn needs(&self) -> usize {
        let is_in_order = self.sort_by == Field::Key && !self.is_descending;
        let limit = if is_in_order { or_all(self.limit).saturating_add(1) } else { usize::MAX };
        limit.min(or_all(self.candidates))
    }

    /// Sorts them and applies the limit. Says whether that left some out.
    pub(crate) fn arrange<T>(&self, entries: &mut Vec<T>, fields: impl Fn(&T) -> Fields) -> bool {
        entries.sort_by(|first, second| {
            let order = fields(first).compare(fields(second), self.sort_by);
            if self.is_descending {
                order.reverse()
            } else {
                order
            }
        });
        let has_more = entries.len() > or_all(self.limit);
        entries.truncate(or_all(self.limit));
        has_more
    }
}

impl Condition {
    pub(crate) fn holds_for(&self, entry: Fields) -> bool {
        let (text, number) = (&self.text[..], self.number);
        let operand = Fields {
            key: text,
            value: text,
            create_revision: number,
            mod_revision: number,
            version: number,
            lease: number,
        };
        let order = entry.compare(operand, self.field);
        match self.relation {
            Relation::Equal => order.is_eq(),
            Relation::NotEqual => order.is_ne(),
            Relation::Greater => order.is_gt(),
            Relation::Less => order.is_lt(),
        }
    }
}

impl From<Step> for Transaction {
    fn from(step: Step) -> Self {
        Self { conditions: Vec::new(), success: vec![step], failure: Vec::new() }
    }
}

impl Transaction {
    /// Whether it has only queries, whichever way its conditions come out.
    pub fn only_reads(&self) -> bool {
        self.success.iter().chain(&self.failure).all(|step| match step {
            Step::Query(_) => true,
            Step::Nested(nested) => nested.only_reads(),
            Step::Put(_) | Step::Deletion(_) => false,
        })
    }
}

/// A limit of 0 is none.
pub fn or_all(limit: u64) -> usize {
    usize::try_from(limit).ok().filter(|&it| it > 0).unwrap_or(usize::MAX)
}
