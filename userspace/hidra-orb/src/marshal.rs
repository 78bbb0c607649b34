//! Values in messages. Serde has no room for a context, so the references of the message at hand
//! are in a thread-local table, and its bytes have their places in it.

use std::cell::RefCell;
use std::sync::Arc;

use hidra_orb_core::replication::Identity;
use hidra_orb_core::Payload;
use serde::de::{self, DeserializeOwned};
use serde::{ser, Deserialize, Deserializer, Serialize, Serializer};

use crate::object::Patience;
use crate::subject::Subject;
use crate::{Error, Object, Orb};

/// Most values fit in this.
pub const USUAL_BYTES: usize = 128;

/// How values are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Postcard,
    /// References are text, and are not counted.
    Json,
}

impl Format {
    pub fn of(is_json: bool) -> Self {
        if is_json {
            Self::Json
        } else {
            Self::Postcard
        }
    }
}

/// Values in a message, with a hold on each reference among them.
#[derive(Default)]
pub struct Values {
    pub bytes: Vec<u8>,
    pub objects: Vec<Object>,
}

struct Table {
    /// A replica has none, and can hold no plain object.
    orb: Option<Orb>,
    objects: RefCell<Vec<Object>>,
}

scoped_tls::scoped_thread_local!(static TABLE: Table);

/// A reference in postcard. Variants are only ever added at the end.
#[derive(Serialize, Deserialize)]
enum EncodedReference {
    Nil,
    Counted(usize),
    Replicated(Identity),
}

impl Values {
    /// Takes over the holds that came with a payload.
    pub fn adopt(orb: &Orb, Payload { bytes, references }: Payload) -> Self {
        Self { bytes, objects: references.into_iter().map(|it| Object::adopt(orb, it)).collect() }
    }

    /// Moves the bytes into a payload. The holds stay, until the broker has its own.
    pub fn take_payload(&mut self) -> Payload {
        let references = self.objects.iter().filter_map(Object::target).collect();
        Payload { bytes: std::mem::take(&mut self.bytes), references }
    }

    pub fn write(
        orb: Option<&Orb>,
        format: Format,
        value: &impl Serialize,
    ) -> Result<Self, String> {
        let table = Table { orb: orb.cloned(), objects: RefCell::default() };
        let bytes = TABLE.set(&table, || match format {
            Format::Json => serde_json::to_vec(value).map_err(|error| error.to_string()),
            // Postcard drops the words of an error, and nothing else can fail.
            Format::Postcard => postcard::to_extend(value, Vec::with_capacity(USUAL_BYTES)).map_err(|_| {
                "a value is nested too deeply, or refers to a plain object that is another Orb's, or in a replicated call".into()
            }),
        })?;
        Ok(Self { bytes, objects: table.objects.into_inner() })
    }

    pub fn read<T: DeserializeOwned>(
        &self,
        orb: Option<&Orb>,
        format: Format,
    ) -> Result<T, String> {
        let table = Table { orb: orb.cloned(), objects: RefCell::new(self.objects.clone()) };
        TABLE.set(&table, || match format {
            Format::Json => serde_json::from_slice(&self.bytes).map_err(|error| error.to_string()),
            Format::Postcard => match postcard::take_from_bytes(&self.bytes) {
                Ok((value, [])) => Ok(value),
                Ok((_, rest)) => Err(format!("{} bytes are left over", rest.len())),
                Err(error) => Err(error.to_string()),
            },
        })
    }
}

/// The place of a plain object in the message at hand.
fn enter(object: &Object) -> Option<usize> {
    let enter = |Table { orb, objects }: &Table| {
        orb.as_ref().filter(|orb| object.orb().is_ok_and(|own| Arc::ptr_eq(&orb.0, &own.0)))?;
        let mut objects = objects.borrow_mut();
        objects.push(object.clone());
        Some(objects.len() - 1)
    };
    TABLE.is_set().then(|| TABLE.with(enter))?
}

fn orb_at_hand() -> Option<Orb> {
    TABLE.is_set().then(|| TABLE.with(|table| table.orb.clone()))?
}

const UNCOUNTED: &str = "a plain object can be passed only between plain objects and their callers";

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let locator = match self.subject() {
            _ if serializer.is_human_readable() => return serializer.collect_str(self),
            Subject::Nil => EncodedReference::Nil,
            Subject::Plain(_) => {
                EncodedReference::Counted(enter(self).ok_or(ser::Error::custom(UNCOUNTED))?)
            }
            Subject::Replicated(identity) => EncodedReference::Replicated(identity),
        };
        locator.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            let text = Option::<String>::deserialize(deserializer)?;
            let object =
                text.map_or(Ok(Self::default()), |text| match (text.parse()?, orb_at_hand()) {
                    (subject, Some(orb)) => orb.acquire(subject, Patience::Usual),
                    (Subject::Nil, None) => Ok(Self::default()),
                    (Subject::Replicated(identity), None) => Ok(Self::replicated(None, identity)),
                    (Subject::Plain(_), None) => Err(Error::failed(UNCOUNTED)),
                });
            return object.map_err(|error| de::Error::custom(error.message()));
        }
        match EncodedReference::deserialize(deserializer)? {
            EncodedReference::Nil => Ok(Self::default()),
            EncodedReference::Counted(place) => {
                let find = || TABLE.with(|table| table.objects.borrow().get(place).cloned());
                TABLE.is_set().then(find).flatten().ok_or(de::Error::custom(UNCOUNTED))
            }
            EncodedReference::Replicated(identity) => {
                Ok(Self::replicated(orb_at_hand().as_ref(), identity))
            }
        }
    }
}
