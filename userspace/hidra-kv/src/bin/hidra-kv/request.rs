//! The store's operations, as commands.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::thread;
use std::time::{Duration, Instant};

use hidra_kv::store::{AddError, CompareAndSwapError, CreateError, LockError};
use hidra_kv::{
    complete, Differs, Entry, Guard, Held, KeyRange, NotANumber, Query, Step, StoreRef,
};
use hidra_orb::{CallError, Error, ErrorKind, Reference, Result};

use crate::output::Answer;

/// The most that a call can carry.
const MAX_VALUE_BYTES: u64 = 4 << 20;
/// How long one call waits for a lock, and the least time between two such calls.
const LOCK_PATIENCE: Duration = Duration::from_millis(500);
const LOCK_PAUSE: Duration = Duration::from_millis(10);

#[derive(clap::Subcommand)]
pub enum Request {
    /// Print a key's value
    Get {
        key: String,
        /// Add no line break
        #[arg(long)]
        raw: bool,
    },
    /// Set a key
    #[command(
        allow_negative_numbers = true,
        override_usage = "hidra-kv put [OPTIONS] <KEY> [VALUE]"
    )]
    Put {
        key: String,
        /// Without it, the value is all of stdin
        #[arg(required = true)]
        value: Option<String>,
        /// Delete the key after this time, unless it is set again
        #[arg(long = "ttl", value_name = "TIME", value_parser = millis)]
        ttl_ms: Option<u32>,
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
        /// Wait until it is free
        #[arg(long)]
        wait: bool,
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

impl Request {
    pub fn make(&self, store: &StoreRef) -> Result<Answer> {
        match self {
            Self::Get { key, raw } => get(store, key, *raw),
            Self::Put { key, value, ttl_ms, lock, token } => {
                let value = value.as_ref().map_or_else(read_value, |it| Ok(it.clone().into()))?;
                let guards = Vec::from_iter(
                    lock.clone().zip(*token).map(|(lock, token)| Guard { lock, token }),
                );
                match (ttl_ms, &guards[..], std::str::from_utf8(&value)) {
                    // These also work while the replicas are being upgraded.
                    (None, [], Ok(text)) => store.put(key, text).map(|()| Answer::Done),
                    (None, [it], Ok(text)) => {
                        done(store.put_if_held(key, text, &it.lock, it.token), |_| not_held())
                    }
                    _ => {
                        let ttl_ms = ttl_ms.map_or(0, u64::from);
                        done(store.put_bytes(key.as_bytes(), &value, ttl_ms, &guards), |_| {
                            not_held()
                        })
                    }
                }
            }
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
                let sum = store.add(key, *amount).map(|sum| Answer::Number("sum", sum.into()));
                answer(sum, |AddError::NotANumber(NotANumber { actual })| {
                    format!("cannot add that to {actual:?}")
                })
            }
            Self::Lock { name, owner, ttl_ms, wait } => loop {
                match store.lock(name, owner, *ttl_ms) {
                    Ok(token) => return Ok(Answer::Number("token", token.into())),
                    Err(CallError::Raised(_)) if *wait => {
                        while !await_lock(store, name, LOCK_PATIENCE)? {}
                    }
                    Err(CallError::Raised(LockError::Held(it))) => return Ok(held_by(it)),
                    Err(CallError::System(error)) => return Err(error),
                }
            },
            Self::Renew { name, token, ttl_ms } => {
                done(store.renew(name, *token, *ttl_ms), |_| not_held())
            }
            Self::Unlock { name, token } => done(store.unlock(name, *token), |_| not_held()),
        }
    }
}

/// Says whether a lock may have come free within about this time.
pub fn await_lock(store: &StoreRef, name: &str, patience: Duration) -> Result<bool> {
    let began = Instant::now();
    let is_free = match store.await_lock(name, patience.as_millis() as u32) {
        // The timeout may be shorter than the patience. If the store is gone, the next attempt says so.
        Err(error) if error.kind() == ErrorKind::TimedOut => true,
        answer => answer?,
    };
    if !is_free {
        thread::sleep(LOCK_PAUSE.saturating_sub(began.elapsed()));
    }
    Ok(is_free)
}

pub fn held_by(Held { owner }: Held) -> Answer {
    Answer::Refused(format!("{owner:?} has the lock"))
}

fn get(store: &StoreRef, key: &str, is_raw: bool) -> Result<Answer> {
    let mut outcome =
        match system(store.inspect(&Step::Query(Query::of(KeyRange::key(key))).into())) {
            // The replicas are being upgraded, and all keys are at the first revision.
            Err(error) if matches!(error.kind(), ErrorKind::Mismatch | ErrorKind::Failed) => {
                let entry = |value: String| Entry {
                    key: key.into(),
                    value: value.into(),
                    create_revision: 1,
                    mod_revision: 1,
                    version: 1,
                    lease: 0,
                };
                return answer(
                    store.get(key).map(|it| Answer::Found { entry: entry(it), is_raw }),
                    |_| not_found(),
                );
            }
            outcome => outcome?,
        };
    system(pollster::block_on(complete(&store.to_async(), &mut outcome)))?;
    let entry = outcome.answers.pop().and_then(|mut answer| answer.entries.pop());
    Ok(entry.map_or(Answer::Refused(not_found()), |entry| Answer::Found { entry, is_raw }))
}

/// A terminal gives none, and nor does the `/dev/null` that a job has for its input.
pub fn stdin_has_value() -> bool {
    let metadata =
        io::stdin().as_fd().try_clone_to_owned().and_then(|it| File::from(it).metadata());
    metadata.is_ok_and(|it| !it.file_type().is_char_device())
}

fn read_value() -> Result<Vec<u8>> {
    let (mut value, refuse) =
        (Vec::new(), |cause: &str| Error::refused(ErrorKind::BadValue, cause));
    if !stdin_has_value() {
        return Err(refuse("give a value, or send one to stdin from a file or a pipe"));
    }
    let read = io::stdin().take(MAX_VALUE_BYTES + 1).read_to_end(&mut value);
    match read.map_err(|error| refuse(&format!("cannot read stdin: {error}")))? as u64 {
        ..=MAX_VALUE_BYTES => Ok(value),
        _ => Err(refuse("the value on stdin is larger than 4 MiB")),
    }
}

fn system<T, E: ToString>(outcome: Result<T, CallError<E>>) -> Result<T> {
    outcome.map_err(|error| match error {
        CallError::Raised(exception) => Error::failed(exception.to_string()),
        CallError::System(error) => error,
    })
}

fn answer<E>(
    outcome: Result<Answer, CallError<E>>,
    reason: impl FnOnce(E) -> String,
) -> Result<Answer> {
    match outcome {
        Ok(answer) => Ok(answer),
        Err(CallError::Raised(exception)) => Ok(Answer::Refused(reason(exception))),
        Err(CallError::System(error)) => Err(error),
    }
}

fn done<E>(outcome: Result<(), CallError<E>>, reason: impl FnOnce(E) -> String) -> Result<Answer> {
    answer(outcome.map(|()| Answer::Done), reason)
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

pub fn millis(text: &str) -> Result<u32, &'static str> {
    let time = hidra_cli::duration(text).ok().filter(|time| *time >= Duration::from_millis(1));
    time.and_then(|time| time.as_millis().try_into().ok()).ok_or("write a time from 1ms to 49days")
}
