//! Operations. An attribute is one or two of them.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};
use std::rc::Rc;

use super::{Id, Model, Type};
use crate::source::Span;
use crate::syntax::Doc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OperationId(usize);

#[derive(Clone, Debug)]
pub struct Operation {
    /// The one that declares it.
    pub interface: Id,
    /// Its own, or its attribute's.
    pub name: Rc<str>,
    pub span: Span,
    pub doc: Doc,
    pub role: Role,
    pub is_local: bool,
    pub is_oneway: bool,
    pub result: Option<Type>,
    pub parameters: Vec<Parameter>,
    pub raises: Vec<Id>,
    /// What its own `concurrent` clause names.
    pub concurrent: BTreeSet<OperationId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Plain,
    Getter,
    Setter,
}

#[derive(Clone, Debug)]
pub struct Parameter {
    pub name: Rc<str>,
    pub span: Span,
    pub doc: Doc,
    pub direction: Direction,
    pub ty: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
    InOut,
}

impl Direction {
    pub const ALL: [Self; 3] = [Self::In, Self::Out, Self::InOut];

    pub fn keyword(self) -> &'static str {
        match self {
            Self::In => "in",
            Self::Out => "out",
            Self::InOut => "inout",
        }
    }
}

impl Operation {
    /// What the ORB and `hidractl` call it.
    pub fn wire_name(&self) -> String {
        match self.role {
            Role::Plain => self.name.to_string(),
            Role::Getter => format!("_get_{}", self.name),
            Role::Setter => format!("_set_{}", self.name),
        }
    }

    /// The parameters that the caller sends.
    pub fn inputs(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(|parameter| parameter.direction != Direction::Out)
    }

    /// The parameters that come back.
    pub fn outputs(&self) -> impl Iterator<Item = &Parameter> {
        self.parameters.iter().filter(|parameter| parameter.direction != Direction::In)
    }
}

impl Model {
    pub fn add_operation(&mut self, operation: Operation) -> OperationId {
        self.operations.push(operation);
        OperationId(self.operations.len() - 1)
    }

    pub fn operations(&self) -> impl Iterator<Item = (OperationId, &Operation)> {
        self.operations.iter().enumerate().map(|(index, it)| (OperationId(index), it))
    }

    /// The operations that an interface declares itself.
    pub fn own_operations(&self, id: Id) -> impl Iterator<Item = OperationId> + '_ {
        let all = self.interface(id).into_iter().flat_map(|interface| &interface.operations);
        all.copied().filter(move |&operation| self[operation].interface == id)
    }
}

impl Index<OperationId> for Model {
    type Output = Operation;

    fn index(&self, id: OperationId) -> &Operation {
        &self.operations[id.0]
    }
}

impl IndexMut<OperationId> for Model {
    fn index_mut(&mut self, id: OperationId) -> &mut Operation {
        &mut self.operations[id.0]
    }
}
