//! libcmap: a map of typed values that is local to the node. It describes the cluster, and says who may connect.

use std::collections::BTreeMap;
use std::ops::Bound;

use hidra_cli::corosync_conf::Access;

use super::handles::Handles;
use super::{keys, Call, Outbox};
use crate::fields::{Error, Result, Writer};
use crate::sys::ClientId;

const MAX_KEYS: usize = 4096;
/// One change makes an event for each.
const MAX_TRACKS: usize = 1024;
const MAX_VALUE_BYTES: usize = 16 << 10;
const MIN_KEY_BYTES: usize = 3;
/// The sizes of the types from 1 on: eight integers, and two floats.
const NUMBER_BYTES: [usize; 10] = [1, 1, 2, 2, 4, 4, 8, 8, 4, 8];
const UINT8: u8 = 2;
const UINT32: u8 = 6;
const LAST_INTEGER: u8 = 8;
const STRING: u8 = 11;
const BINARY: u8 = 12;
const DELETED: u32 = 1;
const MODIFIED: u32 = 2;
const ADDED: u32 = 4;
const PREFIX: u32 = 8;

/// A response has the kind of its request, but for the last.
mod request {
    pub const SET: u32 = 0;
    pub const DELETE: u32 = 1;
    pub const GET: u32 = 2;
    pub const ADJUST: u32 = 3;
    pub const ITERATE: u32 = 4;
    pub const NEXT: u32 = 5;
    pub const END_ITERATION: u32 = 6;
    pub const TRACK: u32 = 7;
    pub const STOP_TRACKING: u32 = 8;
    pub const CHOOSE_MAP: u32 = 9;
}

mod response {
    pub const CHANGE: u32 = 9;
    pub const CHOOSE_MAP: u32 = 10;
}

pub type Keys = BTreeMap<Vec<u8>, Value>;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Value {
    kind: u8,
    bytes: Vec<u8>,
}

struct Track {
    key: Vec<u8>,
    flags: u32,
    /// What the library knows it by.
    instance: u64,
}

#[derive(Default)]
pub struct Cmap {
    keys: Keys,
    /// Each with its prefix, and the key that it gave last.
    iterations: Handles<(Vec<u8>, Option<Vec<u8>>)>,
    tracks: Handles<Track>,
    has_access_changed: bool,
}

impl Cmap {
    pub(super) fn handle_request(&mut self, call: Call) -> Result<Writer> {
        let Call { client, kind, mut fields, outbox, .. } = call;
        let response = Writer::new(kind);
        Ok(match kind {
            request::SET => {
                let (key, length, kind) = (writable(fields.key()?)?, fields.u64()?, fields.u8()?);
                let value = Value::new(kind, fields.bytes(length as usize)?)?;
                if key.len() < MIN_KEY_BYTES
                    || !key.iter().all(|it| it.is_ascii_alphanumeric() || b"._-/:".contains(it))
                {
                    return Err(Error::NameTooLong);
                } else if self.keys.len() >= MAX_KEYS && !self.keys.contains_key(key) {
                    return Err(Error::NoResources);
                }
                self.change(key, Some(value), outbox);
                response
            }
            request::DELETE => {
                let key = writable(fields.key()?)?;
                self.get(key)?;
                self.change(key, None, outbox);
                response
            }
            request::GET => {
                let (Value { kind, bytes }, room) = (self.get(fields.key()?)?, fields.u64()?);
                let response = response.u64(bytes.len() as u64).u8(*kind).align();
                match room {
                    0 => response,
                    _ if room < bytes.len() as u64 => return Err(Error::InvalidParameter),
                    _ => response.packed(bytes),
                }
            }
            request::ADJUST => {
                let key = writable(fields.key()?)?;
                let value = self.get(key)?.plus(fields.u32()? as i32)?;
                self.change(key, Some(value), outbox);
                response
            }
            request::ITERATE => {
                response.u64(self.iterations.add(client, (fields.key()?.into(), None))?)
            }
            request::NEXT => {
                let (prefix, last) = self.iterations.get(client, fields.u64()?)?;
                let start = last.as_ref().map_or(Bound::Included(&*prefix), Bound::Excluded);
                let next = self.keys.range::<Vec<u8>, _>((start, Bound::Unbounded)).next();
                let (key, value) =
                    next.filter(|it| it.0.starts_with(prefix)).ok_or(Error::NoSections)?;
                *last = Some(key.clone());
                response.key(key).u64(value.bytes.len() as u64).u8(value.kind)
            }
            request::END_ITERATION => {
                self.iterations.remove(client, fields.u64()?).map(|_| response)?
            }
            request::TRACK => {
                let track = Track {
                    key: fields.key()?.into(),
                    flags: fields.u32()?,
                    instance: fields.u64()?,
                };
                if track.flags & !(DELETED | MODIFIED | ADDED | PREFIX) != 0 {
                    return Err(Error::InvalidParameter);
                } else if self.tracks.iter().count() >= MAX_TRACKS {
                    return Err(Error::NoResources);
                }
                response.u64(self.tracks.add(client, track)?)
            }
            request::STOP_TRACKING => {
                response.u64(self.tracks.remove(client, fields.u64()?)?.instance)
            }
            request::CHOOSE_MAP => match fields.u32()? {
                0 => Writer::new(response::CHOOSE_MAP),
                1 => return Err(Error::NotSupported),
                _ => return Err(Error::NotExist),
            },
            _ => return Err(Error::InvalidParameter),
        })
    }

    pub fn handle_closed(&mut self, client: ClientId) {
        self.iterations.remove_all(client);
        self.tracks.remove_all(client);
    }

    /// Replaces the daemon's own keys.
    pub fn publish(&mut self, own: Keys, outbox: &mut Outbox) {
        let outdated = self.keys.keys().filter(|it| keys::is_own(it) && !own.contains_key(*it));
        Vec::from_iter(outdated.cloned()).iter().for_each(|key| self.change(key, None, outbox));
        own.into_iter().for_each(|(key, value)| self.change(&key, Some(value), outbox));
    }

    pub fn take_access(&mut self) -> Option<Access> {
        let ids = |kind: &str| {
            let admitted = self.keys.iter().filter(|it| *it.1 == Value::from(1u8));
            let id = |key: &[u8]| {
                let rest = std::str::from_utf8(key).ok()?.strip_prefix("uidgid.")?;
                rest.strip_prefix("config.").unwrap_or(rest).strip_prefix(kind)?.parse::<u32>().ok()
            };
            admitted.filter_map(|it| id(it.0)).collect()
        };
        std::mem::take(&mut self.has_access_changed)
            .then(|| Access { uids: ids("uid."), gids: ids("gid.") })
    }

    fn get(&self, key: &[u8]) -> Result<&Value> {
        self.keys.get(key).ok_or(Error::NotExist)
    }

    fn change(&mut self, key: &[u8], new: Option<Value>, outbox: &mut Outbox) {
        let old = match &new {
            Some(value) => self.keys.insert(key.into(), value.clone()),
            None => self.keys.remove(key),
        };
        let change = match (&old, &new) {
            _ if old == new => return,
            (None, _) => ADDED,
            (_, None) => DELETED,
            _ => MODIFIED,
        };
        self.has_access_changed |= key.starts_with(b"uidgid.");
        let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
        let is_about =
            |it: &Track| key == it.key || (it.flags & PREFIX != 0 && key.starts_with(&it.key));
        for (client, track) in
            self.tracks.iter().filter(|it| it.1.flags & change != 0 && is_about(it.1))
        {
            let event = Writer::new(response::CHANGE)
                .u64(track.instance)
                .key(key)
                .u32(change)
                .u8(new.kind)
                .u8(old.kind);
            let event = event.u64(new.bytes.len() as u64).u64(old.bytes.len() as u64);
            outbox.notify([client], event.packed(&new.bytes).packed(&old.bytes));
        }
    }
}

fn writable(key: &[u8]) -> Result<&[u8]> {
    Some(key).filter(|it| !keys::is_own(it)).ok_or(Error::Access)
}

impl Value {
    fn new(kind: u8, bytes: &[u8]) -> Result<Self> {
        let text = bytes.strip_suffix(&[0]).unwrap_or(bytes);
        let bytes = match kind {
            _ if bytes.len() > MAX_VALUE_BYTES => return Err(Error::InvalidParameter),
            STRING if !text.contains(&0) => [text, &[0]].concat(),
            BINARY => bytes.into(),
            1.. if NUMBER_BYTES.get(usize::from(kind) - 1) == Some(&bytes.len()) => bytes.into(),
            _ => return Err(Error::InvalidParameter),
        };
        Ok(Self { kind, bytes })
    }

    /// An integer wraps around.
    fn plus(&self, step: i32) -> Result<Self> {
        let step = i64::from(step);
        let bytes = match self.bytes[..] {
            _ if self.kind > LAST_INTEGER => return Err(Error::InvalidParameter),
            [a] => a.wrapping_add(step as u8).to_ne_bytes().into(),
            [a, b] => u16::from_ne_bytes([a, b]).wrapping_add(step as u16).to_ne_bytes().into(),
            [a, b, c, d] => {
                u32::from_ne_bytes([a, b, c, d]).wrapping_add(step as u32).to_ne_bytes().into()
            }
            ref all => i64::from_ne_bytes(all.try_into().expect("it has the size of its type"))
                .wrapping_add(step)
                .to_ne_bytes()
                .into(),
        };
        Ok(Self { kind: self.kind, bytes })
    }
}

impl From<u8> for Value {
    fn from(number: u8) -> Self {
        Self { kind: UINT8, bytes: vec![number] }
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self { kind: UINT32, bytes: number.to_ne_bytes().into() }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self { kind: STRING, bytes: [text.as_bytes(), &[0]].concat() }
    }
}
