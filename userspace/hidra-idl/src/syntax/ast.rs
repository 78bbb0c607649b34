//! The syntax tree: what was written, with no name looked up yet.

use std::fmt;
use std::rc::Rc;

use super::Doc;
use crate::model::{Direction, Primitive, Sort, Value};
use crate::source::Span;

#[derive(Clone)]
pub struct Name {
    pub text: Rc<str>,
    pub span: Span,
    /// How many tokens precede it, which tells the pragmas that do.
    pub position: usize,
}

/// A scoped name, such as `Bank::Account`.
pub struct Path {
    pub is_absolute: bool,
    /// Never empty.
    pub names: Vec<Name>,
    pub span: Span,
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.names.iter().map(|name| &*name.text).collect();
        write!(f, "{}{}", if self.is_absolute { "::" } else { "" }, names.join("::"))
    }
}

/// What a scope holds, each item with its comments.
pub struct Body<T> {
    pub items: Vec<(Doc, T)>,
    /// How many tokens precede its end.
    pub end: usize,
}

pub enum Definition {
    Module(Name, Body<Definition>),
    Forward(Sort, Name),
    Interface(Interface),
    Constructed(Constructed),
    Typedef(Declaration),
    Constant(Type, Name, Expression),
}

pub struct Interface {
    pub name: Name,
    pub bases: Vec<Path>,
    pub body: Body<Export>,
}

pub enum Export {
    Definition(Definition),
    Operation(Operation),
    Attribute(Attribute),
}

pub struct Operation {
    pub is_local: bool,
    pub is_oneway: bool,
    pub result: Option<Type>,
    pub name: Name,
    pub parameters: Vec<Parameter>,
    pub raises: Vec<Path>,
    pub concurrent: Vec<Path>,
}

pub struct Parameter {
    pub doc: Doc,
    pub direction: Direction,
    pub ty: Type,
    pub name: Name,
}

pub struct Attribute {
    pub is_readonly: bool,
    pub ty: Type,
    pub names: Vec<Name>,
    pub get_raises: Vec<Path>,
    pub set_raises: Vec<Path>,
}

pub enum Constructed {
    Struct(Name, Body<Declaration>),
    Exception(Name, Body<Declaration>),
    Union(Name, Box<Type>, Body<Arm>),
    Enum(Name, Vec<(Doc, Name)>),
}

pub struct Arm {
    pub labels: Vec<Expression>,
    pub default: Option<Span>,
    pub ty: Type,
    pub declarator: Declarator,
}

/// A type and the names that are given to it, as in `long x, y[2]`.
pub struct Declaration {
    pub ty: Type,
    pub declarators: Vec<Declarator>,
}

pub struct Declarator {
    pub name: Name,
    pub dimensions: Vec<Expression>,
}

pub struct Type {
    pub kind: TypeKind,
    pub span: Span,
}

pub enum TypeKind {
    Primitive(Primitive),
    String {
        is_wide: bool,
        bound: Option<Expression>,
    },
    Sequence(Box<Type>, Option<Expression>),
    Object,
    Named(Path),
    /// One that is defined on the spot, as in `typedef struct A { ... } B`.
    Inline(Box<Constructed>),
}

/// In postfix order, so that a long sum is no deep tree.
pub struct Expression {
    pub terms: Vec<(Term, Span)>,
    pub span: Span,
}

pub enum Term {
    Literal(Value),
    Named(Path),
    Unary(Unary),
    Binary(Binary),
}

#[derive(Clone, Copy)]
pub enum Unary {
    Plus,
    Minus,
    Not,
}

#[derive(Clone, Copy)]
pub enum Binary {
    Or,
    Xor,
    And,
    ShiftLeft,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Binary {
    /// The operator, and its precedence as in C. The gaps are for those that only `#if` has.
    pub fn from_text(text: &str) -> Option<(Self, u8)> {
        Some(match text {
            "|" => (Self::Or, 3),
            "^" => (Self::Xor, 4),
            "&" => (Self::And, 5),
            "<<" => (Self::ShiftLeft, 8),
            ">>" => (Self::ShiftRight, 8),
            "+" => (Self::Add, 9),
            "-" => (Self::Subtract, 9),
            "*" => (Self::Multiply, 10),
            "/" => (Self::Divide, 10),
            "%" => (Self::Remainder, 10),
            _ => return None,
        })
    }

    /// The result, unless it divides by zero, shifts too far, or fits no 64-bit type.
    pub fn apply(self, left: i128, right: i128) -> Option<i128> {
        let shift = u32::try_from(right).ok().filter(|&shift| shift < 64);
        let result = match self {
            Self::Or => left | right,
            Self::Xor => left ^ right,
            Self::And => left & right,
            Self::ShiftLeft => left.checked_mul(1 << shift?)?,
            Self::ShiftRight => left >> shift?,
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left.checked_mul(right)?,
            Self::Divide => left.checked_div(right)?,
            Self::Remainder => left.checked_rem(right)?,
        };
        (i64::MIN.into()..=u64::MAX.into()).contains(&result).then_some(result)
    }
}
