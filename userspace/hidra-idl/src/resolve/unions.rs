//! Unions, and their labels.

use std::collections::HashMap;

use super::Resolver;
use crate::diagnostic::{Problem, Result};
use crate::model::{Arm, Id, Kind, Layout, Primitive, Type, Union};
use crate::signature;
use crate::source::Span;
use crate::syntax::ast::{self, Body};

impl Resolver {
    pub(super) fn union(
        &mut self,
        id: Id,
        switch: &ast::Type,
        body: &Body<ast::Arm>,
    ) -> Result<Id> {
        let union = self.within(id, body.end, |resolver| resolver.arms(switch, body))?;
        let parts = union.arms.iter().map(|arm| self.model.layout(&arm.member.ty));
        let overlaid = Layout::around(parts, usize::max);
        let bytes = overlaid.bytes + self.model.layout(&union.discriminator).bytes;
        self.model[id].kind = Kind::Union(union);
        self.set_layout(id, Layout { bytes, ..overlaid }).map(|()| id)
    }

    fn arms(&mut self, switch: &ast::Type, body: &Body<ast::Arm>) -> Result<Union> {
        let discriminator = self.ty(switch)?;
        let value_count = self.value_count(&discriminator).ok_or_else(|| {
            let hint = "use an integer, a character, a boolean or an enum";
            Problem::new(switch.span, "a union cannot switch on this type", hint)
        })?;

        let mut taken = HashMap::new();
        let mut take = |label: String, span: Span| match taken.insert(label.clone(), span) {
            None => Ok(()),
            Some(first) => {
                let message = format!("the label {label} is used twice");
                Err(Problem::new(span, message, "remove one").see(first, "first here"))
            }
        };
        let mut arms = Vec::new();
        for (doc, arm) in &body.items {
            let mut labels = Vec::new();
            for label in &arm.labels {
                let value = self.evaluate(label, &discriminator)?;
                take(format!("`case {}`", signature::value(&self.model, &value)), label.span)?;
                labels.push(value);
            }
            arm.default.map(|span| take("`default`".into(), span)).transpose()?;
            let ty = self.ty(&arm.ty)?;
            let member = self.member(doc.clone(), &ty, &arm.declarator)?;
            arms.push(Arm { labels, is_default: arm.default.is_some(), member });
        }

        let is_covered =
            arms.iter().map(|arm| arm.labels.len() as i128).sum::<i128>() == value_count;
        match body.items.iter().find_map(|(_, arm)| arm.default) {
            Some(span) if is_covered => {
                Err(Problem::new(span, "no value is left for `default`", "remove it"))
            }
            default => {
                let has_implicit_default = default.is_none() && !is_covered;
                Ok(Union { discriminator, arms, has_implicit_default })
            }
        }
    }

    /// How many values the type has, if a union can switch on it.
    fn value_count(&self, ty: &Type) -> Option<i128> {
        match self.model.unaliased(ty) {
            Type::Primitive(Primitive::Boolean) => Some(2),
            Type::Primitive(Primitive::Char | Primitive::WideChar) => {
                Some(u32::from(char::MAX).into())
            }
            Type::Primitive(primitive) => primitive.range().map(|it| it.end() - it.start() + 1),
            Type::Named(id) => match &self.model[*id].kind {
                Kind::Enum(enumerators) => Some(enumerators.len() as i128),
                _ => None,
            },
            _ => None,
        }
    }
}
