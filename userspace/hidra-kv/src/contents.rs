//! The store's state and operations.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use hidra_orb::{draw, CallError, Draft, Replicated, Result};
use serde::{Deserialize, Serialize};

use crate::{store, Differs, Held, NotANumber, NotFound, NotHeld, Store};

/// All keys and locks. A clone shares their text, and serves as the snapshot.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Contents {
    values: BTreeMap<Arc<str>, Arc<str>>,
    locks: BTreeMap<Arc<str>, Lock>,
    last_token: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Lock {
    owner: Arc<str>,
    token: u64,
    /// By the wall clock of whichever replica looks. A wrong clock moves the expiry, and the token
    /// still tells the holders apart.
    expires_us: u64,
}

/// One change to the [`Contents`].
#[derive(Serialize, Deserialize)]
pub struct Change(Kind);

#[derive(Serialize, Deserialize)]
enum Kind {
    Value(String, Option<String>),
    Lock(String, Option<Lock>),
}

impl Replicated for Contents {
    type Update = Change;
    type Snapshot = Self;

    fn apply(&mut self, Change(change): Change) {
        match change {
            Kind::Value(key, Some(value)) => _ = self.values.insert(key.into(), value.into()),
            Kind::Value(key, None) => _ = self.values.remove(&*key),
            Kind::Lock(name, Some(lock)) => {
                self.last_token = self.last_token.max(lock.token);
                self.locks.insert(name.into(), lock);
            }
            Kind::Lock(name, None) => _ = self.locks.remove(&*name),
        }
    }

    fn snapshot(&self) -> Self {
        self.clone()
    }

    fn restore(snapshot: Self) -> Self {
        snapshot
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
        let now = now_us();
        if let Some(lock) = self.locks.get(&*name).filter(|lock| now < lock.expires_us) {
            return Err(Held { owner: lock.owner.to_string() }.into());
        }
        // With the time in it, a token also grows when the store starts again from an old snapshot.
        let token = now.max(self.last_token + 1);
        let lock = Lock { owner: owner.into(), token, expires_us: expiry(ttl_ms) };
        self.checkpoint(Change(Kind::Lock(name, Some(lock))));
        Ok(token)
    }

    fn renew(
        &mut self,
        name: String,
        token: u64,
        ttl_ms: u32,
    ) -> Result<(), CallError<store::RenewError>> {
        let lock = Lock { expires_us: expiry(ttl_ms), ..self.held(&name, token)?.clone() };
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

fn now_us() -> u64 {
    draw(|| SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_micros() as u64))
}

fn expiry(ttl_ms: u32) -> u64 {
    now_us() + 1000 * u64::from(ttl_ms)
}
