//! Types and constant values.

use std::ops::RangeInclusive;
use std::rc::Rc;

use super::{Id, Kind, Model};

/// serde has no longer ones, so these go on the heap, in a `hidra_orb::Array`.
pub const LONGEST_PLAIN_ARRAY: usize = 32;

#[derive(Clone, Debug)]
pub enum Type {
    Primitive(Primitive),
    String { is_wide: bool, bound: Option<usize> },
    Sequence(Rc<Type>, Option<usize>),
    Array(Rc<Type>, usize),
    Object,
    Named(Id),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primitive {
    Boolean,
    Char,
    WideChar,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F32,
    F64,
}

impl Primitive {
    pub const ALL: [Self; 13] = {
        use Primitive::*;
        [Boolean, Char, WideChar, I8, U8, I16, U16, I32, U32, I64, U64, F32, F64]
    };

    /// Its names in IDL and in Rust, and its size.
    fn facts(self) -> (&'static str, &'static str, usize) {
        match self {
            Self::Boolean => ("boolean", "bool", 1),
            Self::Char => ("char", "char", 4),
            Self::WideChar => ("wchar", "char", 4),
            Self::I8 => ("int8", "i8", 1),
            Self::U8 => ("octet", "u8", 1),
            Self::I16 => ("short", "i16", 2),
            Self::U16 => ("unsigned short", "u16", 2),
            Self::I32 => ("long", "i32", 4),
            Self::U32 => ("unsigned long", "u32", 4),
            Self::I64 => ("long long", "i64", 8),
            Self::U64 => ("unsigned long long", "u64", 8),
            Self::F32 => ("float", "f32", 4),
            Self::F64 => ("double", "f64", 8),
        }
    }

    pub fn keyword(self) -> &'static str {
        self.facts().0
    }

    pub fn rust(self) -> &'static str {
        self.facts().1
    }

    /// The type that IDL 4 calls so. Older files define these names themselves.
    pub fn from_sized_name(name: &str) -> Option<Self> {
        let rust = name.replacen("uint", "u", 1).replacen("int", "i", 1);
        Self::ALL.into_iter().find(|it| it.range().is_some() && it.rust() == rust && rust != name)
    }

    /// The values of an integer type.
    pub fn range(self) -> Option<RangeInclusive<i128>> {
        let count = 1 << (8 * self.facts().2);
        match self {
            Self::I8 | Self::I16 | Self::I32 | Self::I64 => Some(-count / 2..=count / 2 - 1),
            Self::U8 | Self::U16 | Self::U32 | Self::U64 => Some(0..=count - 1),
            _ => None,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }
}

#[derive(Clone, Debug)]
pub enum Value {
    Boolean(bool),
    Integer(i128),
    Float(f64),
    Character(char),
    String(Rc<str>),
    Enumerator(Id),
}

/// The shape of a type in Rust. The default is that of a handle: a reference, a string or a vector.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// How many layers it is made of, up to any recursion.
    pub depth: usize,
    /// Roughly, its size on the stack.
    pub bytes: usize,
    pub is_copy: bool,
}

impl Default for Layout {
    fn default() -> Self {
        Self { depth: 0, bytes: 24, is_copy: false }
    }
}

impl Layout {
    pub fn scalar(bytes: usize) -> Self {
        Self { depth: 0, bytes, is_copy: true }
    }

    /// One layer around the parts, whose sizes `combine` adds up or overlays.
    pub fn around(
        parts: impl IntoIterator<Item = Self>,
        combine: fn(usize, usize) -> usize,
    ) -> Self {
        let inner = parts.into_iter().fold(Self::scalar(0), |whole, part| Self {
            depth: whole.depth.max(part.depth),
            bytes: combine(whole.bytes, part.bytes),
            is_copy: whole.is_copy && part.is_copy,
        });
        Self { depth: inner.depth + 1, ..inner }
    }
}

impl Model {
    /// The type behind any typedefs.
    pub fn unaliased<'a>(&'a self, ty: &'a Type) -> &'a Type {
        match ty {
            Type::Named(id) => match &self[*id].kind {
                Kind::Alias(target) => self.unaliased(target),
                _ => ty,
            },
            _ => ty,
        }
    }

    /// The type within any typedefs, sequences and arrays.
    pub fn innermost<'a>(&'a self, ty: &'a Type) -> &'a Type {
        match self.unaliased(ty) {
            Type::Sequence(element, _) | Type::Array(element, _) => self.innermost(element),
            other => other,
        }
    }

    pub fn layout(&self, ty: &Type) -> Layout {
        let layer = |element| Layout::around([self.layout(element)], usize::max);
        match ty {
            Type::Primitive(primitive) => Layout::scalar(primitive.facts().2),
            Type::String { .. } | Type::Object => Layout::default(),
            Type::Array(element, length @ ..=LONGEST_PLAIN_ARRAY) => {
                let layer = layer(element);
                Layout { bytes: layer.bytes * length, ..layer }
            }
            Type::Sequence(element, _) | Type::Array(element, _) => {
                Layout { depth: layer(element).depth, ..Layout::default() }
            }
            Type::Named(id) => self[*id].layout,
        }
    }
}
