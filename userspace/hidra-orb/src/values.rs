//! The IDL types that Rust lacks: bounded strings and sequences, and long arrays.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use serde::de::{self, SeqAccess, Visitor};
use serde::ser::SerializeTuple;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A string or a sequence is longer than its IDL type allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BoundExceeded {
    /// How long it is.
    pub length: usize,
    /// How long it may be.
    pub bound: usize,
}

impl BoundExceeded {
    fn check(length: usize, bound: usize) -> Result<(), Self> {
        if length > bound {
            return Err(Self { length, bound });
        }
        Ok(())
    }
}

impl fmt::Display for BoundExceeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a length of {} exceeds the bound of {}", self.length, self.bound)
    }
}

impl std::error::Error for BoundExceeded {}

/// IDL's `string<N>`: at most `N` characters, however many bytes they take.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct BoundedString<const N: usize>(String);

impl<const N: usize> TryFrom<String> for BoundedString<N> {
    type Error = BoundExceeded;

    fn try_from(text: String) -> Result<Self, BoundExceeded> {
        BoundExceeded::check(text.chars().count(), N).map(|()| Self(text))
    }
}

impl<const N: usize> TryFrom<&str> for BoundedString<N> {
    type Error = BoundExceeded;

    fn try_from(text: &str) -> Result<Self, BoundExceeded> {
        text.to_owned().try_into()
    }
}

impl<const N: usize> From<BoundedString<N>> for String {
    fn from(text: BoundedString<N>) -> Self {
        text.0
    }
}

impl<const N: usize> Deref for BoundedString<N> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<const N: usize> fmt::Debug for BoundedString<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<const N: usize> fmt::Display for BoundedString<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// IDL's `sequence<T, N>`: at most `N` elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Vec<T>")]
pub struct BoundedVec<T, const N: usize>(Vec<T>);

impl<T, const N: usize> BoundedVec<T, N> {
    /// Appends an element, if there is room.
    pub fn push(&mut self, element: T) -> Result<(), BoundExceeded> {
        BoundExceeded::check(self.0.len() + 1, N).map(|()| self.0.push(element))
    }
}

impl<T, const N: usize> Default for BoundedVec<T, N> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T, const N: usize> TryFrom<Vec<T>> for BoundedVec<T, N> {
    type Error = BoundExceeded;

    fn try_from(elements: Vec<T>) -> Result<Self, BoundExceeded> {
        BoundExceeded::check(elements.len(), N).map(|()| Self(elements))
    }
}

impl<T, const N: usize> From<BoundedVec<T, N>> for Vec<T> {
    fn from(elements: BoundedVec<T, N>) -> Self {
        elements.0
    }
}

impl<T, const N: usize> Deref for BoundedVec<T, N> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T, const N: usize> DerefMut for BoundedVec<T, N> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

/// An IDL array of more than 32 elements. It lives on the heap, so its size is no danger to a stack.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Array<T, const N: usize>(Box<[T; N]>);

impl<T, const N: usize> From<[T; N]> for Array<T, N> {
    fn from(elements: [T; N]) -> Self {
        Self(Box::new(elements))
    }
}

impl<T, const N: usize> TryFrom<Vec<T>> for Array<T, N> {
    /// The elements, if there are not exactly `N`.
    type Error = Vec<T>;

    fn try_from(elements: Vec<T>) -> Result<Self, Vec<T>> {
        elements.try_into().map(Self)
    }
}

impl<T, const N: usize> Deref for Array<T, N> {
    type Target = [T; N];

    fn deref(&self) -> &[T; N] {
        &self.0
    }
}

impl<T, const N: usize> DerefMut for Array<T, N> {
    fn deref_mut(&mut self) -> &mut [T; N] {
        &mut self.0
    }
}

impl<T: Serialize, const N: usize> Serialize for Array<T, N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tuple = serializer.serialize_tuple(N)?;
        self.iter().try_for_each(|element| tuple.serialize_element(element))?;
        tuple.end()
    }
}

impl<'de, T: Deserialize<'de>, const N: usize> Deserialize<'de> for Array<T, N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_tuple(N, Elements(PhantomData))
    }
}

struct Elements<T, const N: usize>(PhantomData<T>);

impl<'de, T: Deserialize<'de>, const N: usize> Visitor<'de> for Elements<T, N> {
    type Value = Array<T, N>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an array of length {N}")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Self::Value, A::Error> {
        let mut elements = Vec::new();
        while let Some(element) = sequence.next_element()? {
            elements.push(element);
        }
        Array::try_from(elements).map_err(|found| de::Error::invalid_length(found.len(), &self))
    }
}
