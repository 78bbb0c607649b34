//! Types, typedefs, structs, exceptions and enums.

use super::Resolver;
use crate::diagnostic::{Problem, Result};
use crate::limits;
use crate::model::{Id, Kind, Layout, Member, Primitive, Sort, Type};
use crate::source::Span;
use crate::syntax::ast::{self, Body, Constructed, Declaration, Declarator, Name, Path, TypeKind};
use crate::syntax::Doc;

impl Resolver {
    /// A type of which a value can be held directly.
    pub(super) fn ty(&mut self, written: &ast::Type) -> Result<Type> {
        let ty = self.element(written)?;
        match self.incomplete(&ty) {
            None => Ok(ty),
            Some(id) => Err(Problem::new(
                written.span,
                format!("`{}` is not complete here", self.model[id].name),
                "until its definition ends, a type can only be the element of a sequence",
            )),
        }
    }

    /// A type that may still be incomplete.
    fn element(&mut self, written: &ast::Type) -> Result<Type> {
        let ty = match &written.kind {
            TypeKind::Primitive(primitive) => Type::Primitive(*primitive),
            TypeKind::String { is_wide, bound } => {
                Type::String { is_wide: *is_wide, bound: self.bound(bound)? }
            }
            TypeKind::Sequence(element, bound) => {
                Type::Sequence(self.element(element)?.into(), self.bound(bound)?)
            }
            TypeKind::Object => Type::Object,
            TypeKind::Named(path) => self.named_type(path)?,
            TypeKind::Inline(constructed) => Type::Named(self.constructed(&None, constructed)?),
        };
        check(self.model.layout(&ty), written.span)?;
        Ok(ty)
    }

    fn bound(&self, bound: &Option<ast::Expression>) -> Result<Option<usize>> {
        bound.as_ref().map(|bound| self.size(bound)).transpose()
    }

    fn named_type(&self, path: &Path) -> Result<Type> {
        if let Some(primitive) = Primitive::from_sized_name(&path.to_string()) {
            if self.try_lookup(path)?.is_err() {
                return Ok(Type::Primitive(primitive));
            }
        }
        let id = self.lookup(path)?;
        let kind = &self.model[id].kind;
        match (kind, kind.sort()) {
            (Kind::Alias(_) | Kind::Enum(_), _)
            | (_, Some(Sort::Interface | Sort::Struct | Sort::Union)) => Ok(Type::Named(id)),
            _ => Err(self.misused(path, id, "a type")),
        }
    }

    fn incomplete(&self, ty: &Type) -> Option<Id> {
        let &Type::Named(id) = ty else { return None };
        matches!(self.model[id].kind, Kind::Forward(Sort::Struct | Sort::Union)).then_some(id)
    }

    /// The type with the declarator's dimensions, of which the first is the outermost.
    fn dimensioned(&self, element: &Type, declarator: &Declarator) -> Result<Type> {
        declarator.dimensions.iter().rev().try_fold(element.clone(), |element, dimension| {
            let length = self.size(dimension)?;
            limits::ARRAY.check(length, dimension.span)?;
            let array = Type::Array(element.into(), length);
            check(self.model.layout(&array), declarator.name.span).map(|()| array)
        })
    }

    pub(super) fn typedef(&mut self, doc: &Doc, declaration: &Declaration) -> Result<()> {
        let target = match &declaration.ty.kind {
            TypeKind::Inline(constructed) => Type::Named(self.constructed(doc, constructed)?),
            _ => self.ty(&declaration.ty)?,
        };
        let mut doc = doc.clone();
        for declarator in &declaration.declarators {
            let ty = self.dimensioned(&target, declarator)?;
            let layout = Layout::around([self.model.layout(&ty)], usize::max);
            let id = self.declare(&declarator.name, &doc.take(), Kind::Alias(ty))?;
            self.set_layout(id, layout)?;
        }
        Ok(())
    }

    pub(super) fn constructed(&mut self, doc: &Doc, constructed: &Constructed) -> Result<Id> {
        match constructed {
            Constructed::Struct(name, body) if body.items.is_empty() => Err(empty(name)),
            Constructed::Union(name, _, body) if body.items.is_empty() => Err(empty(name)),
            Constructed::Struct(name, body) => {
                let id = self.declare(name, doc, Kind::Forward(Sort::Struct))?;
                self.record(id, body, Kind::Struct)
            }
            Constructed::Exception(name, body) => {
                let id = self.declare(name, doc, Kind::Forward(Sort::Exception))?;
                self.record(id, body, Kind::Exception)
            }
            Constructed::Union(name, discriminator, body) => {
                let id = self.declare(name, doc, Kind::Forward(Sort::Union))?;
                self.union(id, discriminator, body)
            }
            Constructed::Enum(name, enumerators) => {
                let id = self.declare(name, doc, Kind::Enum(Vec::new()))?;
                let declare =
                    |(doc, name): &(Doc, Name)| self.declare(name, doc, Kind::Enumerator(id));
                let enumerators = enumerators.iter().map(declare).collect::<Result<_>>()?;
                self.model[id].kind = Kind::Enum(enumerators);
                self.set_layout(id, Layout::scalar(4)).map(|()| id)
            }
        }
    }

    fn record(
        &mut self,
        id: Id,
        body: &Body<Declaration>,
        kind: fn(Vec<Member>) -> Kind,
    ) -> Result<Id> {
        let mut members = Vec::new();
        self.within(id, body.end, |resolver| {
            for (doc, declaration) in &body.items {
                let (ty, mut doc) = (resolver.ty(&declaration.ty)?, doc.clone());
                for declarator in &declaration.declarators {
                    members.push(resolver.member(doc.take(), &ty, declarator)?);
                }
            }
            Ok(())
        })?;
        let parts = members.iter().map(|member| self.model.layout(&member.ty));
        self.set_layout(id, Layout::around(parts, usize::saturating_add))?;
        self.model[id].kind = kind(members);
        Ok(id)
    }

    pub(super) fn member(&self, doc: Doc, ty: &Type, declarator: &Declarator) -> Result<Member> {
        let ty = self.dimensioned(ty, declarator)?;
        let is_recursive = self.incomplete(self.model.innermost(&ty)).is_some();
        let Name { text: name, span, .. } = declarator.name.clone();
        Ok(Member { name, span, doc, ty, is_recursive })
    }

    pub(super) fn set_layout(&mut self, id: Id, layout: Layout) -> Result<()> {
        self.model[id].layout = layout;
        check(layout, self.model[id].span)
    }
}

fn check(layout: Layout, span: Span) -> Result<()> {
    limits::TYPE_DEPTH.check(layout.depth, span)?;
    limits::VALUE.check(layout.bytes, span)
}

/// IDL forbids these, and a short message could claim endless values that take no bytes.
fn empty(name: &Name) -> Problem {
    Problem::new(name.span, format!("`{}` has no members", name.text), "give it one")
}
