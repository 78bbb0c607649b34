//! Big-endian fields, read and written without a way to run off the buffer.

use crate::node::{Identity, NodeId, NodeSet};
use crate::time::{Instant, Span};

/// The bytes are not what the format allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// A value with a wire form. The lifetime lets it borrow from the frame.
pub trait Field<'a>: Sized {
    /// Appends the value.
    fn write(&self, writer: &mut Writer<'_>);
    /// Takes the value off the front.
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed>;
}

/// The unread part of a frame.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    /// Takes one field.
    pub fn get<T: Field<'a>>(&mut self) -> Result<T, Malformed> {
        T::read(self)
    }

    /// Takes `count` bytes.
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        let (taken, rest) = self.0.split_at_checked(count).ok_or(Malformed)?;
        self.0 = rest;
        Ok(taken)
    }
}

/// Fills a buffer. What does not fit spoils the whole, which [`Writer::finish`] then reports.
pub struct Writer<'a> {
    buffer: &'a mut [u8],
    length: usize,
}

impl<'a> Writer<'a> {
    /// Starts at the front of `buffer`.
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, length: 0 }
    }

    /// Appends one field.
    pub fn put<'f>(&mut self, field: &impl Field<'f>) {
        field.write(self);
    }

    /// Appends bytes as they are.
    pub fn bytes(&mut self, bytes: &[u8]) {
        let end = self.length.saturating_add(bytes.len());
        if let Some(place) = self.buffer.get_mut(self.length..end) {
            place.copy_from_slice(bytes);
        }
        self.length = end;
    }

    /// Appends zeros until `length` bytes are written.
    pub fn pad_to(&mut self, length: usize) {
        if let Some(padding) = self.buffer.get_mut(self.length..length) {
            padding.fill(0);
        }
        self.length = self.length.max(length);
    }

    /// How many more bytes fit.
    pub fn room(&self) -> usize {
        self.buffer.len().saturating_sub(self.length)
    }

    /// Appends one field if it fits, and says whether it did.
    pub fn try_put<'f>(&mut self, field: &impl Field<'f>) -> bool {
        let before = self.length;
        self.put(field);
        let fits = self.length <= self.buffer.len();
        if !fits {
            self.length = before;
        }
        fits
    }

    /// What was written, unless it overflowed.
    pub fn finish(self) -> Option<&'a mut [u8]> {
        self.buffer.get_mut(..self.length)
    }
}

macro_rules! integer_fields {
    ($($integer:ty),*) => {$(
        impl Field<'_> for $integer {
            fn write(&self, writer: &mut Writer<'_>) {
                writer.bytes(&self.to_be_bytes());
            }

            fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                let (bytes, rest) = reader.0.split_first_chunk().ok_or(Malformed)?;
                reader.0 = rest;
                Ok(Self::from_be_bytes(*bytes))
            }
        }
    )*};
}
integer_fields!(u8, u16, u32, u64, u128);

/// Gives structs the wire form of their fields, in the order listed.
macro_rules! struct_fields {
    ($($name:ty { $($field:tt),* })*) => {$(
        impl $crate::wire::Field<'_> for $name {
            fn write(&self, writer: &mut $crate::wire::Writer<'_>) {
                $(writer.put(&self.$field);)*
            }

            #[allow(clippy::init_numbered_fields)]
            fn read(
                reader: &mut $crate::wire::Reader<'_>,
            ) -> Result<Self, $crate::wire::Malformed> {
                Ok(Self { $($field: reader.get()?),* })
            }
        }
    )*};
}
pub(super) use struct_fields;

/// Declares an enum whose wire form is a tag byte and then the variant's fields, in order.
macro_rules! tagged_enum {
    (
        $(#[$meta:meta])*
        pub enum $name:ident$(<$frame:lifetime>)? {$(
            $(#[$variant_meta:meta])*
            $tag:literal => $variant:ident { $($field:ident: $type:ty),* $(,)? }
        ),* $(,)?}
    ) => {
        $(#[$meta])*
        #[expect(missing_docs, reason = "each variant's text describes its fields")]
        pub enum $name$(<$frame>)? {$(
            $(#[$variant_meta])*
            $variant { $($field: $type),* }
        ),*}

        #[allow(clippy::needless_lifetimes)]
        impl$(<$frame>)? $name$(<$frame>)? {
            /// The byte that starts the wire form.
            pub fn tag(&self) -> u8 {
                match self {
                    $(Self::$variant { .. } => $tag),*
                }
            }
        }

        impl<'bytes $(: $frame, $frame)?> $crate::wire::Field<'bytes> for $name$(<$frame>)?
        where
            $($frame: 'bytes)?
        {
            fn write(&self, writer: &mut $crate::wire::Writer<'_>) {
                writer.put(&self.tag());
                match self {
                    $(Self::$variant { $($field),* } => { $(writer.put($field);)* })*
                }
            }

            fn read(
                reader: &mut $crate::wire::Reader<'bytes>,
            ) -> Result<Self, $crate::wire::Malformed> {
                match reader.get::<u8>()? {
                    $($tag => Ok(Self::$variant { $($field: reader.get()?),* }),)*
                    _ => Err($crate::wire::Malformed),
                }
            }
        }
    };
}
pub(super) use tagged_enum;

struct_fields! {
    Instant { 0 }
    Span { 0 }
    NodeSet { 0 }
    Identity { id, incarnation }
}

impl Field<'_> for bool {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.put(&u8::from(*self));
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        match reader.get::<u8>()? {
            0 => Ok(false),
            1 => Ok(true),
            _ => Err(Malformed),
        }
    }
}

impl Field<'_> for Option<NodeId> {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.put(&(NodeId::number_or_zero(*self) as u8));
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        match reader.get::<u8>()? {
            0 => Ok(None),
            number => NodeId::new(number.into()).map(Some).ok_or(Malformed),
        }
    }
}

impl Field<'_> for NodeId {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.put(&Some(*self));
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.get::<Option<Self>>()?.ok_or(Malformed)
    }
}

impl<const LENGTH: usize> Field<'_> for [u8; LENGTH] {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.bytes(self);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        reader.bytes(LENGTH)?.try_into().map_err(|_| Malformed)
    }
}

/// A large value in a message. It borrows, since a kernel stack has little room for copies.
#[derive(Debug)]
pub enum ValueRef<'a, T> {
    /// From the sender's state.
    Memory(&'a T),
    /// From a frame, whose bytes have been found to be such a value.
    Wire(&'a [u8]),
}

impl<T> Clone for ValueRef<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for ValueRef<'_, T> {}

impl<'a, T: Field<'a> + Clone> ValueRef<'a, T> {
    /// A copy of the value.
    pub fn get(self) -> Result<T, Malformed> {
        match self {
            Self::Memory(value) => Ok(value.clone()),
            Self::Wire(bytes) => Reader(bytes).get(),
        }
    }
}

impl<'a, T: Field<'a>> Field<'a> for ValueRef<'a, T> {
    fn write(&self, writer: &mut Writer<'_>) {
        match *self {
            Self::Memory(value) => writer.put(value),
            Self::Wire(bytes) => writer.bytes(bytes),
        }
    }

    // Inlined, its value would take room on the stack for every kind of message.
    #[inline(never)]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let mut ahead = *reader;
        ahead.get::<T>()?;
        reader.bytes(reader.0.len().saturating_sub(ahead.0.len())).map(Self::Wire)
    }
}

/// A 16-bit length and that many bytes.
impl<'a> Field<'a> for &'a [u8] {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.put(&(self.len() as u16));
        writer.bytes(self);
    }

    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let length: u16 = reader.get()?;
        reader.bytes(length.into())
    }
}
