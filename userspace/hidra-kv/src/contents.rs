//! The store's state and operations.

use std::sync::Arc;

use hidra_orb::{draw, CallError, Draft, Earlier, Error, Replicated, Result};
use serde::{Deserialize, Serialize};

use crate::lock::{token_base, Lock};
use crate::map::Map;
use crate::{format_1, store, Differs, Held, NotANumber, NotFound, NotHeld, Store};

/// All keys and locks. A clone takes constant time, and serves as the snapshot.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contents {
    pub(crate) values: Map<Arc<str>>,
    pub(crate) locks: Map<Lock>,
    pub(crate) last_token: u64,
}

/// One change to the [`Contents`].
#[derive(Serialize, Deserialize)]
pub struct Change(pub(crate) Kind);

#[derive(Serialize, Deserialize)]
pub(crate) enum Kind {
    Value(String, Option<String>),
    Lock(String, Option<Lock>),
}

/// An empty store, whose tokens are above those of any that was created earlier.
impl Default for Contents {
    fn default() -> Self {
        Self { values: Map::default(), locks: Map::default(), last_token: token_base(0) }
    }
}

impl Replicated for Contents {
    type Update = Change;
    type Snapshot = Self;

    const FORMAT: u32 = 2;
    const OLDEST_FORMAT: u32 = 1;

    fn apply(&mut self, Change(change): Change) {
        match change {
            Kind::Value(key, value) => self.values.set(key, value.map(Into::into)),
            Kind::Lock(name, lock) => {
                self.last_token = self.last_token.max(lock.as_ref().map_or(0, |it| it.token));
                self.locks.set(name, lock);
            }
        }
    }

    fn snapshot(&self) -> Self {
        self.clone()
    }

    fn restore(snapshot: Self) -> Self {
        snapshot
    }

    /// Since the file was saved, any of its locks may have gone to another holder.
    fn after_restore(&mut self) {
        self.locks = Map::default();
        self.last_token = token_base(self.last_token);
    }

    fn migrate_snapshot(earlier: &mut Earlier) -> Result<Self> {
        earlier.read::<format_1::Contents>().map(Into::into)
    }

    fn migrate_update(earlier: &mut Earlier) -> Result<Change> {
        earlier.read::<format_1::Change>().map(Into::into)
    }

    fn is_readable_in(Change(change): &Change, _format: u32) -> bool {
        !matches!(change, Kind::Lock(_, Some(_)))
    }
}

impl Contents {
    fn value(&self, key: &str) -> Result<&str, NotFound> {
        self.values.get(key).map(|value| &**value).ok_or(NotFound)
    }

    /// A lock that has expired is still its holder's until another takes it.
    fn held(&self, name: &str, token: u64) -> Result<&Lock, NotHeld> {
        self.locks.get(name).filter(|lock| lock.token == token).ok_or(NotHeld)
    }
}

impl Store for Draft<Contents> {
    fn get(&self, key: String) -> Result<String, CallError<store::GetError>> {
        Ok(self.value(&key)?.into())
    }

    fn put(&mut self, key: String, value: String) -> Result<()> {
        self.checkpoint(Change(Kind::Value(key, Some(value))));
        Ok(())
    }

    fn delete(&mut self, key: String) -> Result<(), CallError<store::DeleteError>> {
        self.value(&key)?;
        self.checkpoint(Change(Kind::Value(key, None)));
        Ok(())
    }

    fn create(&mut self, key: String, value: String) -> Result<(), CallError<store::CreateError>> {
        match self.value(&key) {
            Ok(actual) => Err(Differs { actual: actual.into() }.into()),
            Err(NotFound) => Ok(self.put(key, value)?),
        }
    }

    fn compare_and_swap(
        &mut self,
        key: String,
        expected: String,
        value: String,
    ) -> Result<(), CallError<store::CompareAndSwapError>> {
        match self.value(&key)? {
            actual if actual == expected => Ok(self.put(key, value)?),
            actual => Err(Differs { actual: actual.into() }.into()),
        }
    }

    fn add(&mut self, key: String, amount: i64) -> Result<i64, CallError<store::AddError>> {
        let actual = self.value(&key).unwrap_or("0");
        let sum = actual.parse().ok().and_then(|number: i64| number.checked_add(amount));
        let sum = sum.ok_or_else(|| NotANumber { actual: actual.into() })?;
        self.put(key, sum.to_string())?;
        Ok(sum)
    }

    fn lock(
        &mut self,
        name: String,
        owner: String,
        ttl_ms: u32,
    ) -> Result<u64, CallError<store::LockError>> {
        // Each replica times a lock by itself, so any other that runs this call takes our verdict.
        if let Some(lock) = self.locks.get(&name).filter(|lock| !draw(|| lock.has_expired())) {
            return Err(Held { owner: lock.owner.to_string() }.into());
        }
        let token = self.last_token.checked_add(1);
        let token = token.ok_or_else(|| Error::failed("the store has used up its tokens"))?;
        let lock = Lock::new(owner.into(), token, ttl_ms);
        self.checkpoint(Change(Kind::Lock(name, Some(lock))));
        Ok(token)
    }

    fn renew(
        &mut self,
        name: String,
        token: u64,
        ttl_ms: u32,
    ) -> Result<(), CallError<store::RenewError>> {
        let lock = Lock::new(self.held(&name, token)?.owner.clone(), token, ttl_ms);
        self.checkpoint(Change(Kind::Lock(name, Some(lock))));
        Ok(())
    }

    fn unlock(&mut self, name: String, token: u64) -> Result<(), CallError<store::UnlockError>> {
        self.held(&name, token)?;
        self.checkpoint(Change(Kind::Lock(name, None)));
        Ok(())
    }

    fn put_if_held(
        &mut self,
        key: String,
        value: String,
        lock: String,
        token: u64,
    ) -> Result<(), CallError<store::PutIfHeldError>> {
        self.held(&lock, token)?;
        Ok(self.put(key, value)?)
    }
}
