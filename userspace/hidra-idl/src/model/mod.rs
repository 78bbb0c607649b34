//! What a specification means: every name resolved and every constant computed.

mod operation;
mod types;

use std::iter::successors;
use std::ops::{Index, IndexMut};
use std::rc::Rc;

pub use self::operation::{Direction, Operation, OperationId, Parameter, Role};
pub use self::types::{Layout, Primitive, Type, Value, LONGEST_PLAIN_ARRAY};
use crate::source::Span;
use crate::syntax::Doc;

#[derive(Debug)]
pub struct Model {
    definitions: Vec<Definition>,
    operations: Vec<Operation>,
}

/// A definition. Ids ascend in the order of first declaration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(usize);

impl Id {
    /// The module without a name that holds all else.
    pub const ROOT: Self = Self(0);

    pub fn index(self) -> usize {
        self.0
    }
}

#[derive(Debug, Default)]
pub struct Definition {
    pub name: Rc<str>,
    pub span: Span,
    pub doc: Doc,
    pub parent: Option<Id>,
    /// The modules, types and constants within it.
    pub children: Vec<Id>,
    pub identity: Identity,
    pub layout: Layout,
    pub kind: Kind,
}

#[derive(Debug, Default)]
pub enum Kind {
    #[default]
    Module,
    Interface(Interface),
    Struct(Vec<Member>),
    Exception(Vec<Member>),
    Union(Union),
    Enum(Vec<Id>),
    /// One of that enum's values.
    Enumerator(Id),
    Alias(Type),
    Constant(Type, Value),
    /// For an attribute, its getter.
    Operation(OperationId),
    /// Declared, and not yet defined in full. In a finished model, only an interface can be.
    Forward(Sort),
}

/// What can be named before its definition ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Interface,
    Struct,
    Union,
    Exception,
}

/// What the pragmas say of a definition's repository id.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub prefix: Rc<str>,
    /// How many of the enclosing scopes the prefix stands for.
    pub replaced_scopes: usize,
    pub version: Option<Rc<str>>,
    pub exact: Option<Rc<str>>,
}

#[derive(Debug, Default)]
pub struct Interface {
    pub bases: Vec<Id>,
    /// The direct and indirect bases, each once and after its own.
    pub ancestors: Vec<Id>,
    /// The inherited ones first.
    pub operations: Vec<OperationId>,
}

#[derive(Debug)]
pub struct Member {
    pub name: Rc<str>,
    pub span: Span,
    pub doc: Doc,
    pub ty: Type,
    /// It holds a type that was incomplete at this point. Every cycle of types has such a member.
    pub is_recursive: bool,
}

#[derive(Debug)]
pub struct Union {
    pub discriminator: Type,
    pub arms: Vec<Arm>,
    /// Some values of the discriminator select no arm.
    pub has_implicit_default: bool,
}

#[derive(Debug)]
pub struct Arm {
    pub labels: Vec<Value>,
    pub is_default: bool,
    pub member: Member,
}

impl Kind {
    pub fn sort(&self) -> Option<Sort> {
        match self {
            Self::Interface(_) => Some(Sort::Interface),
            Self::Struct(_) => Some(Sort::Struct),
            Self::Union(_) => Some(Sort::Union),
            Self::Exception(_) => Some(Sort::Exception),
            Self::Forward(sort) => Some(*sort),
            _ => None,
        }
    }

    /// Its name in a sentence.
    pub fn noun(&self) -> &'static str {
        match self {
            Self::Module => "a module",
            Self::Interface(_) | Self::Forward(Sort::Interface) => "an interface",
            Self::Struct(_) | Self::Forward(Sort::Struct) => "a struct",
            Self::Exception(_) | Self::Forward(Sort::Exception) => "an exception",
            Self::Union(_) | Self::Forward(Sort::Union) => "a union",
            Self::Enum(_) => "an enum",
            Self::Enumerator(_) => "an enumerator",
            Self::Alias(_) => "a typedef",
            Self::Constant(..) => "a constant",
            Self::Operation(_) => "an operation or attribute",
        }
    }

    /// The members of a struct, an exception or a union.
    pub fn members(&self) -> Vec<&Member> {
        match self {
            Self::Struct(members) | Self::Exception(members) => members.iter().collect(),
            Self::Union(union) => union.arms.iter().map(|arm| &arm.member).collect(),
            _ => Vec::new(),
        }
    }
}

impl Model {
    pub fn new() -> Self {
        Self { definitions: vec![Definition::default()], operations: Vec::new() }
    }

    pub fn add(&mut self, definition: Definition) -> Id {
        self.definitions.push(definition);
        Id(self.definitions.len() - 1)
    }

    pub fn ids(&self) -> impl ExactSizeIterator<Item = Id> {
        (0..self.definitions.len()).map(Id)
    }

    pub fn interface(&self, id: Id) -> Option<&Interface> {
        match &self[id].kind {
            Kind::Interface(interface) => Some(interface),
            _ => None,
        }
    }

    pub fn ancestors(&self, id: Id) -> &[Id] {
        self.interface(id).map_or(&[], |interface| &interface.ancestors)
    }

    /// The definition, and then each scope around it up to the root.
    pub fn outwards(&self, id: Id) -> impl Iterator<Item = Id> + '_ {
        successors(Some(id), |&id| self[id].parent)
    }

    /// The scopes from just within the root down to the definition itself.
    pub fn lineage(&self, id: Id) -> Vec<Id> {
        let mut lineage: Vec<_> = self.outwards(id).filter(|&id| id != Id::ROOT).collect();
        lineage.reverse();
        lineage
    }

    fn names(&self, id: Id) -> Vec<&str> {
        self.lineage(id).into_iter().map(|id| &*self[id].name).collect()
    }

    pub fn scoped_name(&self, id: Id) -> String {
        self.names(id).join("::")
    }

    pub fn repository_id(&self, id: Id) -> String {
        let Identity { prefix, replaced_scopes, version, exact } = &self[id].identity;
        if let Some(exact) = exact {
            return exact.to_string();
        }
        let prefix = Some(&**prefix).filter(|prefix| !prefix.is_empty());
        let names = self.names(id).into_iter().skip(*replaced_scopes);
        let path: Vec<_> = prefix.into_iter().chain(names).collect();
        format!("IDL:{}:{}", path.join("/"), version.as_deref().unwrap_or("1.0"))
    }
}

impl Index<Id> for Model {
    type Output = Definition;

    fn index(&self, id: Id) -> &Definition {
        &self.definitions[id.0]
    }
}

impl IndexMut<Id> for Model {
    fn index_mut(&mut self, id: Id) -> &mut Definition {
        &mut self.definitions[id.0]
    }
}
