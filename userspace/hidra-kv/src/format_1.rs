//! Snapshots and updates of format 1, whose locks expired by the wall clock.

use std::sync::Arc;

use serde::Deserialize;

use crate::contents::Kind;
use crate::lock;
use crate::map::Map;

#[derive(Deserialize)]
pub struct Contents {
    values: Map<Arc<str>>,
    locks: Vec<(String, Lock)>,
    last_token: u64,
}

#[derive(Deserialize)]
pub enum Change {
    Value(String, Option<String>),
    Lock(String, Option<Lock>),
}

#[derive(Deserialize)]
pub struct Lock {
    owner: Arc<str>,
    token: u64,
    expires_us: u64,
}

impl From<Contents> for crate::Contents {
    fn from(old: Contents) -> Self {
        let mut locks = Map::default();
        old.locks.into_iter().for_each(|(name, lock)| locks.set(name, Some(lock.into())));
        Self { values: old.values, locks, last_token: old.last_token }
    }
}

impl From<Change> for crate::Change {
    fn from(old: Change) -> Self {
        Self(match old {
            Change::Value(key, value) => Kind::Value(key, value),
            Change::Lock(name, lock) => Kind::Lock(name, lock.map(Into::into)),
        })
    }
}

/// The token was the time of the grant. So this covers every renewal, and is alike on all replicas.
impl From<Lock> for lock::Lock {
    fn from(Lock { owner, token, expires_us }: Lock) -> Self {
        let ttl_ms = expires_us.saturating_sub(token).div_ceil(1000);
        Self::new(owner, token, ttl_ms.try_into().unwrap_or(u32::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn migrate(old: impl serde::Serialize) -> Vec<u8> {
        let old: Change = postcard::from_bytes(&postcard::to_stdvec(&old).unwrap()).unwrap();
        postcard::to_stdvec(&crate::Change::from(old)).unwrap()
    }

    #[test]
    fn a_value_keeps_its_bytes_and_a_lock_gets_no_less_time_than_it_had() {
        let value = (0u8, "colour", Some("green"));
        assert_eq!(migrate(value), postcard::to_stdvec(&value).unwrap());
        let lock = |last: u64| (1u8, "door", Some(("ada", 5_000_000u64, last)));
        for (expires_us, ttl_ms) in [(35_000_001, 30_001), (0, 0), (u64::MAX, u32::MAX.into())] {
            assert_eq!(migrate(lock(expires_us)), postcard::to_stdvec(&lock(ttl_ms)).unwrap());
        }
    }
}
