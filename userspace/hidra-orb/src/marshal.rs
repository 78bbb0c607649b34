//! Values in messages. Serde has no room for a context, so the references of the message at hand
//! are in a thread-local table, and its bytes have their places in it.

use std::cell::RefCell;
use std::sync::Arc;

use hidra_orb_core::Payload;
use serde::de::{self, DeserializeOwned};
use serde::{ser, Deserialize, Deserializer, Serialize, Serializer};

use crate::{Object, Orb};

/// How values are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Postcard,
    /// References are text, and are not counted.
    Json,
}

/// Values in a message, with a hold on each reference among them.
#[derive(Default)]
pub struct Values {
    pub bytes: Vec<u8>,
    pub objects: Vec<Object>,
}

struct Table {
    orb: Orb,
    objects: RefCell<Vec<Object>>,
}

scoped_tls::scoped_thread_local!(static TABLE: Table);

/// A reference in postcard. Variants are only ever added at the end.
#[derive(Serialize, Deserialize)]
enum Locator {
    Nil,
    Counted(usize),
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

    pub fn write(orb: &Orb, format: Format, value: &impl Serialize) -> Result<Self, String> {
        let table = Table { orb: orb.clone(), objects: RefCell::default() };
        let bytes = TABLE.set(&table, || match format {
            Format::Json => serde_json::to_vec(value).map_err(|error| error.to_string()),
            // Postcard drops the words of an error, and nothing else can fail.
            Format::Postcard => postcard::to_stdvec(value).map_err(|_| {
                "a value is nested too deeply, or a reference is another Orb's".into()
            }),
        })?;
        Ok(Self { bytes, objects: table.objects.into_inner() })
    }

    pub fn read<T: DeserializeOwned>(&self, orb: &Orb, format: Format) -> Result<T, String> {
        let table = Table { orb: orb.clone(), objects: RefCell::new(self.objects.clone()) };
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

fn with_table<T>(action: impl FnOnce(&Table) -> Result<T, String>) -> Result<T, String> {
    match TABLE.is_set() {
        true => TABLE.with(action),
        false => Err("outside a call, use `to_string` and `Orb::parse_reference`".into()),
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return serializer.collect_str(self);
        }
        let Ok(hold) = self.hold() else { return Locator::Nil.serialize(serializer) };
        let place = with_table(|table| {
            if !Arc::ptr_eq(&table.orb.0, &hold.orb.0) {
                return Err("the reference is another Orb's".into());
            }
            let mut objects = table.objects.borrow_mut();
            objects.push(self.clone());
            Ok(objects.len() - 1)
        });
        Locator::Counted(place.map_err(ser::Error::custom)?).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let object = if deserializer.is_human_readable() {
            let Some(text) = Option::<String>::deserialize(deserializer)? else {
                return Ok(Self::default());
            };
            with_table(|table| table.orb.parse_reference(&text).map_err(|it| it.message().into()))
        } else {
            let Locator::Counted(place) = Locator::deserialize(deserializer)? else {
                return Ok(Self::default());
            };
            with_table(|table| table.objects.borrow().get(place).cloned().ok_or_else(String::new))
        };
        object.map_err(de::Error::custom)
    }
}
