//! Snapshots and updates of formats 1 and 2, which had keys of text and no revisions. In format 1,
//! locks expired by the wall clock.

use std::sync::Arc;

use hidra_orb::{Earlier, Result};
use serde::de::DeserializeOwned;
use serde::Deserialize;

use crate::change::Kind;
use crate::lock::Lock;
use crate::map::Map;
use crate::version::Version;
use crate::{Change, Contents};

#[derive(Deserialize)]
enum OldChange<L> {
    Value(String, Option<String>),
    Lock(String, Option<L>),
}

#[derive(Deserialize)]
struct WallClockLock {
    owner: Arc<str>,
    token: u64,
    expires_us: u64,
}

pub fn read_snapshot(old: &mut Earlier) -> Result<Contents> {
    match old.format() {
        1 => snapshot::<WallClockLock>(old),
        _ => snapshot::<Lock>(old),
    }
}

pub fn read_update(old: &mut Earlier) -> Result<Change> {
    match old.format() {
        1 => old.read::<OldChange<WallClockLock>>().map(Into::into),
        _ => old.read::<OldChange<Lock>>().map(Into::into),
    }
}

fn snapshot<L: DeserializeOwned + Into<Lock>>(old: &mut Earlier) -> Result<Contents> {
    let first = |(key, value): (String, String)| {
        (Version::first(key.as_bytes(), value.as_bytes(), 0, 1), ())
    };
    let keys =
        (0..old.read::<usize>()?).map(|_| old.read().map(first)).collect::<Result<Map<_>>>()?;
    let locks =
        old.read::<Vec<(Arc<str>, L)>>()?.into_iter().map(|(name, lock)| (name, lock.into()));
    Ok(Contents::new(keys, locks.collect(), old.read()?))
}

impl<L: Into<Lock>> From<OldChange<L>> for Change {
    fn from(old: OldChange<L>) -> Self {
        Self(match old {
            OldChange::Value(key, value) => Kind::Unversioned(key, value),
            OldChange::Lock(name, lock) => Kind::Lock(name, lock.map(Into::into)),
        })
    }
}

/// The token was the time of the grant. So this covers every renewal, and is alike on all replicas.
impl From<WallClockLock> for Lock {
    fn from(WallClockLock { owner, token, expires_us }: WallClockLock) -> Self {
        let ttl_ms = expires_us.saturating_sub(token).div_ceil(1000);
        Self::new(owner, token, ttl_ms.try_into().unwrap_or(u32::MAX))
    }
}

#[cfg(test)]
mod tests {
    use hidra_orb::Replicated;

    use super::*;

    fn migrate(old: impl serde::Serialize) -> Change {
        let bytes = postcard::to_stdvec(&old).unwrap();
        postcard::from_bytes::<OldChange<WallClockLock>>(&bytes).unwrap().into()
    }

    #[test]
    fn a_lock_gets_no_less_time_than_it_had() {
        let lock = |last: u64| (1u8, "door", Some(("ada", 5_000_000u64, last)));
        for (expires_us, ttl_ms) in [(35_000_001, 30_001), (0, 0), (u64::MAX, u32::MAX.into())] {
            let migrated = postcard::to_stdvec(&migrate(lock(expires_us))).unwrap();
            assert_eq!(migrated, postcard::to_stdvec(&lock(ttl_ms)).unwrap());
        }
    }

    #[test]
    fn a_replica_that_is_upgraded_early_has_the_state_of_one_that_is_upgraded_late() {
        let mut early = Contents::new(Map::default(), Map::default(), 0);
        for (key, value) in [("a", Some("1")), ("b", Some("2")), ("a", Some("3")), ("b", None)] {
            early.apply(migrate((0u8, key, value)));
        }
        let late = Contents::new(
            Map::from_iter([(Version::first(b"a", b"3", 0, 1), ())]),
            Map::default(),
            0,
        );
        assert_eq!(postcard::to_stdvec(&early).unwrap(), postcard::to_stdvec(&late).unwrap());
    }
}
