//! The store's operations, as commands.

use std::time::Duration;

use hidra_kv::store::{AddError, CompareAndSwapError, CreateError, LockError};
use hidra_kv::{Differs, Held, NotANumber, StoreRef};
use hidra_orb::{CallError, Result};

/// The exit status when the store says no.
pub const REFUSED: u8 = 3;

#[derive(clap::Subcommand)]
pub enum Request {
    /// Print a key's value
    Get { key: String },
    /// Set a key
    #[command(allow_negative_numbers = true)]
    Put {
        key: String,
        value: String,
        /// Only while this lock is held with --token
        #[arg(long, requires = "token")]
        lock: Option<String>,
        /// The token that `lock` printed
        #[arg(long, requires = "lock")]
        token: Option<u64>,
    },
    /// Delete a key
    Delete { key: String },
    /// Set a key that has no value
    #[command(allow_negative_numbers = true)]
    Create { key: String, value: String },
    /// Set a key that has the expected value
    #[command(allow_negative_numbers = true)]
    Cas { key: String, expected: String, value: String },
    /// Add to a key's number, and print the sum
    #[command(allow_negative_numbers = true)]
    Add { key: String, amount: i64 },
    /// Take a lock, and print its fencing token
    Lock {
        name: String,
        /// Who takes it, for others to read
        owner: String,
        /// When it expires
        #[arg(long = "ttl", value_name = "TIME", default_value = "30s", value_parser = millis)]
        ttl_ms: u32,
    },
    /// Put off a lock's expiry
    Renew {
        name: String,
        token: u64,
        /// When it expires
        #[arg(long = "ttl", value_name = "TIME", default_value = "30s", value_parser = millis)]
        ttl_ms: u32,
    },
    /// Give up a lock
    Unlock { name: String, token: u64 },
}

/// What the store said.
pub enum Answer {
    Done(Option<String>),
    Refused(String),
}

impl Request {
    pub fn make(&self, store: &StoreRef) -> Result<Answer> {
        match self {
            Self::Get { key } => answer(store.get(key).map(Some), |_| not_found()),
            Self::Put { key, value, lock: Some(lock), token: Some(token) } => {
                done(store.put_if_held(key, value, lock, *token), |_| not_held())
            }
            Self::Put { key, value, .. } => store.put(key, value).map(|()| Answer::Done(None)),
            Self::Delete { key } => done(store.delete(key), |_| not_found()),
            Self::Create { key, value } => {
                done(store.create(key, value), |CreateError::Differs(it)| differs(it))
            }
            Self::Cas { key, expected, value } => {
                done(store.compare_and_swap(key, expected, value), |exception| match exception {
                    CompareAndSwapError::NotFound(_) => not_found(),
                    CompareAndSwapError::Differs(it) => differs(it),
                })
            }
            Self::Add { key, amount } => {
                let sum = store.add(key, *amount).map(|sum| Some(sum.to_string()));
                answer(sum, |AddError::NotANumber(NotANumber { actual })| {
                    format!("cannot add that to {actual:?}")
                })
            }
            Self::Lock { name, owner, ttl_ms } => {
                let token = store.lock(name, owner, *ttl_ms).map(|token| Some(token.to_string()));
                answer(token, |LockError::Held(Held { owner })| format!("{owner:?} has the lock"))
            }
            Self::Renew { name, token, ttl_ms } => {
                done(store.renew(name, *token, *ttl_ms), |_| not_held())
            }
            Self::Unlock { name, token } => done(store.unlock(name, *token), |_| not_held()),
        }
    }
}

fn answer<E>(
    outcome: Result<Option<String>, CallError<E>>,
    reason: impl FnOnce(E) -> String,
) -> Result<Answer> {
    match outcome {
        Ok(text) => Ok(Answer::Done(text)),
        Err(CallError::Raised(exception)) => Ok(Answer::Refused(reason(exception))),
        Err(CallError::System(error)) => Err(error),
    }
}

fn done<E>(outcome: Result<(), CallError<E>>, reason: impl FnOnce(E) -> String) -> Result<Answer> {
    answer(outcome.map(|()| None), reason)
}

fn not_found() -> String {
    "the key has no value".into()
}

fn differs(Differs { actual }: Differs) -> String {
    format!("the value is {actual:?}")
}

fn not_held() -> String {
    "the lock is not held with that token".into()
}

fn millis(text: &str) -> Result<u32, &'static str> {
    let time = hidra_cli::duration(text).ok().filter(|time| *time >= Duration::from_millis(1));
    time.and_then(|time| time.as_millis().try_into().ok()).ok_or("write a time from 1ms to 49days")
}
