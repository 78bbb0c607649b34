//! The store's updates, as its log has them. Variants are only ever added at the end.

use hidra_orb::Tick;
use serde::{Deserialize, Serialize};

use crate::lock::Lock;
use crate::version::Version;
use crate::{KeyRange, Member};

/// One change to the [`Contents`](crate::Contents).
#[derive(Serialize, Deserialize)]
pub struct Change(pub(crate) Kind);

#[derive(Serialize, Deserialize)]
pub enum Kind {
    /// A revision that sets or deletes a key of text.
    Value(String, Option<String>),
    Lock(String, Option<Lock>),
    /// Any revision.
    Revision(Vec<Edit>),
    Compact(i64),
    HistoryLimit {
        size: u64,
        is_default: bool,
    },
    /// A grant or a renewal.
    Lease {
        id: i64,
        ttl_ms: u64,
    },
    Revoke(i64),
    Tick(Tick),
    Alarm {
        member: u64,
        is_raised: bool,
    },
    Member(Member),
    BeginImport,
    Stage {
        versions: Vec<Version>,
        leases: Vec<(i64, u64)>,
    },
    FinishImport {
        revision: i64,
    },
    /// What `Value` means in a format that has no revisions. Replicas are upgraded at different points of
    /// the log, and would otherwise count differently.
    #[serde(skip)]
    Unversioned(String, Option<String>),
}

#[derive(Serialize, Deserialize)]
pub enum Edit {
    Put {
        #[serde(with = "serde_bytes")]
        key: Vec<u8>,
        /// Without one, the key keeps its own.
        #[serde(with = "serde_bytes")]
        value: Option<Vec<u8>>,
        lease: i64,
    },
    Delete(KeyRange),
}

#[cfg(test)]
mod tests {
    use hidra_orb::{Replicated, Timers};

    use super::*;
    use crate::map::Map;
    use crate::Contents;

    /// The updates below, and the state that they lead to.
    const FROZEN: &[u8] = include_bytes!("../../../tests/frozen/kv-3.updates");

    fn one_of_each() -> Vec<Change> {
        let put = |key: &[u8], value: Option<&[u8]>, lease| Edit::Put {
            key: key.into(),
            value: value.map(Into::into),
            lease,
        };
        let mut tick = None;
        Timers::<i64>::default().tick(0, 400, |it| tick = Some(it));
        let kinds = [
            Kind::BeginImport,
            Kind::Stage {
                versions: vec![Version::first(b"a", b"1", 5, 3), Version::first(b"b", b"2", 0, 4)],
                leases: vec![(5, 900)],
            },
            Kind::FinishImport { revision: 10 },
            Kind::Value("c".into(), Some("3".into())),
            Kind::Compact(11),
            Kind::Lease { id: -6, ttl_ms: 2_000 },
            Kind::Tick(tick.unwrap()),
            Kind::Revision(vec![
                put(b"c", None, -6),
                put(b"\xff", Some(b"\0"), 0),
                Edit::Delete(KeyRange::key("b")),
            ]),
            Kind::Revoke(5),
            Kind::Lock("door".into(), Some(Lock::new("ada".into(), 7, 30_000))),
            Kind::HistoryLimit { size: 1 << 30, is_default: false },
            Kind::Alarm { member: 2, is_raised: true },
            Kind::Member(Member {
                node: 2,
                name: "second".into(),
                urls: vec!["http://10.0.0.2:2379".into()],
            }),
        ];
        kinds.map(Change).into()
    }

    #[test]
    fn format_3_is_written_and_read_as_it_was_frozen() {
        let mut contents = Contents::new(Map::default(), Map::default(), 0);
        let (updates, stored): (Vec<Change>, Contents) = postcard::from_bytes(FROZEN).unwrap();
        updates.into_iter().for_each(|update| contents.apply(update));
        for state in [contents, stored] {
            assert_eq!(postcard::to_stdvec(&(one_of_each(), state)).unwrap(), FROZEN);
        }
    }
}
