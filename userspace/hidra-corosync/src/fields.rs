//! The C structs that Corosync's libraries send and expect, field by field.
//!
//! Most fields have a slot of eight bytes to themselves. The others are *packed* behind the one before.

const SLOT: usize = 8;
pub const GROUP_NAME_BYTES: usize = 128;
const KEY_BYTES: usize = 256;

/// Corosync's `cs_error_t`, but for its `CS_OK`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    TryAgain = 6,
    InvalidParameter = 7,
    BadHandle = 9,
    Busy = 10,
    Access = 11,
    NotExist = 12,
    NameTooLong = 13,
    Exist = 14,
    Interrupt = 16,
    NoResources = 18,
    NotSupported = 19,
    FailedOperation = 21,
    TooBig = 26,
    NoSections = 27,
}

const OK: u32 = 1;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What is left of a request.
pub struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Also returns the request's kind.
    pub fn open(request: &'a [u8]) -> Result<(u32, Self)> {
        let mut reader = Self(request);
        let (kind, _length) = (reader.u32()?, reader.u32()?);
        Ok((kind, reader))
    }

    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0
            .split_at_checked(count)
            .map(|(taken, rest)| (self.0 = rest, taken).1)
            .ok_or(Error::InvalidParameter)
    }

    fn slot<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(*self.bytes(SLOT)?.first_chunk().expect("no number is larger than a slot"))
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.slot().map(u8::from_ne_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.slot().map(u32::from_ne_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.slot().map(u64::from_ne_bytes)
    }

    pub fn group(&mut self) -> Result<&'a [u8]> {
        let length = self.u32()? as usize;
        self.bytes(GROUP_NAME_BYTES)?.get(..length).ok_or(Error::NameTooLong)
    }

    pub fn key(&mut self) -> Result<&'a [u8]> {
        let length = u16::from_ne_bytes(self.slot()?).into();
        self.bytes(KEY_BYTES)?[..KEY_BYTES - 1].get(..length).ok_or(Error::NameTooLong)
    }

    /// A `cs_name_t`, whose text is packed behind its length.
    pub fn text(&mut self) -> Result<&'a [u8]> {
        let length = u16::from_ne_bytes(self.bytes(2)?.try_into().expect("two bytes")).into();
        let text = self.bytes(KEY_BYTES)?.get(..length).ok_or(Error::NameTooLong)?;
        Ok(text.strip_suffix(&[0]).unwrap_or(text))
    }
}

/// A response or an event. A response must not be longer than the library's struct for it.
#[must_use]
pub struct Writer(Vec<u8>);

impl Writer {
    pub fn new(kind: u32) -> Self {
        Self(Vec::with_capacity(256)).u32(kind).u32(0).u32(OK).align()
    }

    /// Libraries do not look at the kind of a response that fails.
    pub fn failure(error: Error) -> Self {
        Self(Vec::new()).u32(0).u32(0).u32(error as u32).align()
    }

    pub fn align(mut self) -> Self {
        let end = self.0.len().next_multiple_of(SLOT);
        // A copy of a fixed size needs no call.
        self.0.extend_from_slice(&[0; SLOT]);
        self.0.truncate(end);
        self
    }

    pub fn packed(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    /// An array of `size` bytes, which begins with these.
    pub fn array(mut self, bytes: &[u8], size: usize) -> Self {
        let end = self.0.len() + size;
        self.0.extend_from_slice(bytes);
        self.0.resize(end, 0);
        self
    }

    pub fn packed_u32s(self, values: impl IntoIterator<Item = u32>) -> Self {
        values.into_iter().fold(self, |writer, it| writer.packed(&it.to_ne_bytes()))
    }

    pub fn u8(self, value: u8) -> Self {
        self.align().packed(&[value])
    }

    pub fn u32(self, value: u32) -> Self {
        self.align().packed(&value.to_ne_bytes())
    }

    pub fn count(self, count: usize) -> Self {
        self.u32(count as u32)
    }

    pub fn u64(self, value: u64) -> Self {
        self.align().packed(&value.to_ne_bytes())
    }

    pub fn group(self, name: &[u8]) -> Self {
        self.count(name.len().min(GROUP_NAME_BYTES)).align().array(name, GROUP_NAME_BYTES)
    }

    pub fn key(self, key: &[u8]) -> Self {
        self.align().packed(&(key.len() as u16).to_ne_bytes()).align().array(key, KEY_BYTES)
    }

    pub fn finish(self) -> Vec<u8> {
        let Self(mut bytes) = self;
        let length = (bytes.len() as u32).to_ne_bytes();
        bytes[SLOT..][..length.len()].copy_from_slice(&length);
        bytes
    }
}
