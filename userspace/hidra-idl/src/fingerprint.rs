//! The number by which a call names its operation. The texts hashed here are a wire format.
//!
//! Payloads are positional, so the number covers all that decides how one is read: the structure of
//! every type, with its members' names and its bounds. It leaves out what does not: the names of
//! typedefs, structs, unions and enums, `local`, `concurrent`, and every other operation.
//!
//! A named type stands in other texts as the digest of its own, so each is described only once.

use std::collections::HashMap;

use sha2::{Digest, Sha256};

use crate::cycles;
use crate::model::{Arm, Id, Kind, Member, Model, Operation, OperationId, Sort, Type, Value};

pub fn all(model: &Model) -> HashMap<OperationId, u64> {
    let mut describer = Describer { model, stand_ins: HashMap::new() };
    cycles::components(model).into_iter().for_each(|component| describer.learn(component));
    model
        .operations()
        .map(|(id, it)| (id, (digest(&describer.operation(it)) >> 64) as u64))
        .collect()
}

/// The first half of its SHA-256.
fn digest(text: &str) -> u128 {
    Sha256::digest(text)[..16].iter().fold(0, |digest, &byte| (digest << 8) | u128::from(byte))
}

fn list<T>(items: impl IntoIterator<Item = T>, describe: impl Fn(T) -> String) -> String {
    items.into_iter().map(describe).collect::<Vec<_>>().join(",")
}

struct Describer<'a> {
    model: &'a Model,
    stand_ins: HashMap<Id, String>,
}

impl Describer<'_> {
    /// Types that contain each other are described together, and call each other by number.
    fn learn(&mut self, mut component: Vec<Id>) {
        // So that the order of their declarations does not count.
        component.sort_by_cached_key(|&id| self.model.scoped_name(id));
        let numbered = || component.iter().copied().zip(0..);
        self.stand_ins.extend(numbered().map(|(id, number)| (id, format!("@{number}"))));
        let digest = digest(&list(&component, |&id| self.definition(id)));
        self.stand_ins
            .extend(numbered().map(|(id, number)| (id, format!("{digest:032x}@{number}"))));
    }

    fn definition(&self, id: Id) -> String {
        let model = self.model;
        let members = |members| list(members, |member| self.member(member));
        match &model[id].kind {
            Kind::Interface(_) | Kind::Forward(Sort::Interface) => {
                format!("interface {}", self.repository_id(id))
            }
            Kind::Struct(own) => format!("struct{{{}}}", members(own)),
            Kind::Exception(own) => {
                format!("exception {}{{{}}}", self.repository_id(id), members(own))
            }
            Kind::Union(union) => {
                let arms = list(&union.arms, |arm| self.arm(arm));
                format!("union {}{{{arms}}}", self.ty(&union.discriminator))
            }
            Kind::Enum(values) => {
                format!("enum{{{}}}", list(values, |&it| model[it].name.to_string()))
            }
            // No type leads to the others.
            _ => String::new(),
        }
    }

    /// After its length, since a pragma can make it any text.
    fn repository_id(&self, id: Id) -> String {
        let text = self.model.repository_id(id);
        format!("{}:{text}", text.len())
    }

    fn member(&self, member: &Member) -> String {
        format!("{} {}", self.ty(&member.ty), member.name)
    }

    fn arm(&self, arm: &Arm) -> String {
        let labels = list(&arm.labels, |label| match *label {
            Value::Boolean(value) => u8::from(value).to_string(),
            Value::Integer(value) => value.to_string(),
            Value::Character(value) => u32::from(value).to_string(),
            Value::Enumerator(id) => self.model[id].name.to_string(),
            Value::Float(_) | Value::String(_) => unreachable!("no union switches on these"),
        });
        let keyword = if arm.is_default { "default" } else { "case" };
        format!("{keyword}({labels}){}", self.member(&arm.member))
    }

    fn ty(&self, ty: &Type) -> String {
        match self.model.unaliased(ty) {
            Type::Primitive(primitive) => primitive.rust().into(),
            Type::String { bound, .. } => format!("string<{}>", bound.unwrap_or(0)),
            Type::Sequence(element, bound) => {
                format!("sequence<{},{}>", self.ty(element), bound.unwrap_or(0))
            }
            Type::Array(element, length) => format!("array<{},{length}>", self.ty(element)),
            Type::Object => "Object".into(),
            Type::Named(id) => self.stand_ins[id].clone(),
        }
    }

    fn operation(&self, operation: &Operation) -> String {
        let result = match &operation.result {
            Some(ty) => self.ty(ty),
            None if operation.is_oneway => "oneway".into(),
            None => "void".into(),
        };
        let parameters = list(&operation.parameters, |it| {
            format!("{} {} {}", it.direction.keyword(), self.ty(&it.ty), it.name)
        });
        let raises = list(&operation.raises, |id| self.stand_ins[id].clone());
        let (interface, name) = (self.repository_id(operation.interface), operation.wire_name());
        format!("{interface} {result} {name}({parameters})raises({raises})")
    }
}
