//! Interfaces: inheritance, operations, attributes, and the names in `concurrent`.

use std::collections::{BTreeSet, HashSet};

use super::Resolver;
use crate::diagnostic::{Problem, Result};
use crate::limits;
use crate::model::{
    Direction, Id, Interface, Kind, Operation, OperationId, Parameter, Role, Sort, Type,
};
use crate::syntax::ast::{self, Export, Name, Path};
use crate::syntax::Doc;

impl Resolver {
    pub(super) fn interface(&mut self, doc: &Doc, written: &ast::Interface) -> Result<()> {
        let inherited = self.inherit(written)?;
        let id = self.declare(&written.name, doc, Kind::Interface(inherited))?;
        self.within(id, written.body.end, |resolver| resolver.exports(&written.body.items))?;

        let model = &self.model;
        let operations = model.interface(id).into_iter().flat_map(|it| &it.operations);
        self.stubs += operations
            .map(|&it| 1 + model[it].parameters.len() + model[it].raises.len())
            .sum::<usize>();
        self.stubs += model.ancestors(id).len();
        limits::STUBS.check(self.stubs, written.name.span)
    }

    /// The interface as its bases make it.
    fn inherit(&self, written: &ast::Interface) -> Result<Interface> {
        let mut interface = Interface::default();
        for path in &written.bases {
            let base = self.base(path)?;
            if interface.bases.contains(&base) {
                return Err(listed_twice(path));
            }
            interface.bases.push(base);
            for &ancestor in self.model.ancestors(base).iter().chain([&base]) {
                if !interface.ancestors.contains(&ancestor) {
                    interface.ancestors.push(ancestor);
                    interface.operations.extend(self.model.own_operations(ancestor));
                }
            }
            limits::ANCESTORS.check(interface.ancestors.len(), path.span)?;
            limits::OPERATIONS.check(interface.operations.len(), path.span)?;
        }
        Ok(interface)
    }

    fn base(&self, path: &Path) -> Result<Id> {
        let named = self.lookup(path)?;
        let id = match *self.model.unaliased(&Type::Named(named)) {
            Type::Named(id) => id,
            _ => named,
        };
        match self.model[id].kind {
            Kind::Interface(_) => Ok(id),
            Kind::Forward(Sort::Interface) => Err(Problem::new(
                path.span,
                format!("`{path}` is only declared so far"),
                "define a base before what inherits from it",
            )),
            _ => Err(self.misused(path, id, "an interface")),
        }
    }

    fn exports(&mut self, exports: &[(Doc, Export)]) -> Result<()> {
        let mut clauses = Vec::new();
        for (doc, export) in exports {
            match export {
                Export::Definition(definition) => self.definition(doc, definition)?,
                Export::Attribute(attribute) => self.attribute(doc, attribute)?,
                Export::Operation(it) => clauses.push((self.operation(doc, it)?, &it.concurrent)),
            }
        }
        // Last, since a clause may name an operation further down.
        for (id, paths) in clauses {
            let partners = paths.iter().map(|path| self.partner(path));
            self.model[id].concurrent = partners.collect::<Result<_>>()?;
        }
        Ok(())
    }

    /// The operation that a name in `concurrent` stands for.
    fn partner(&self, path: &Path) -> Result<OperationId> {
        let hint = "`concurrent` names operations of this interface and of its bases";
        let id = self.try_lookup(path)?.map_err(|(_, name)| {
            Problem::new(name.span, format!("there is no operation `{path}`"), hint)
        })?;
        let Kind::Operation(operation) = self.model[id].kind else {
            return Err(self.misused(path, id, "an operation"));
        };
        let owner = self.model[operation].interface;
        if owner != self.scope && !self.model.ancestors(self.scope).contains(&owner) {
            let message = format!("`{}` does not inherit `{path}`", self.model[self.scope].name);
            return Err(Problem::new(path.span, message, hint));
        }
        Ok(operation)
    }

    fn operation(&mut self, doc: &Doc, written: &ast::Operation) -> Result<OperationId> {
        let operation = Operation {
            is_local: written.is_local,
            is_oneway: written.is_oneway,
            result: written.result.as_ref().map(|ty| self.ty(ty)).transpose()?,
            parameters: written
                .parameters
                .iter()
                .map(|it| self.parameter(it))
                .collect::<Result<_>>()?,
            raises: self.raises(&written.raises)?,
            ..self.blank_operation(&written.name, doc.clone(), Role::Plain)
        };
        let has_reply = operation.result.is_some() || operation.outputs().next().is_some();
        if operation.is_oneway && (has_reply || !operation.raises.is_empty()) {
            let message = format!("`{}` is oneway, so nothing can come back", operation.name);
            let hint = "make it `void`, with only `in` parameters and no `raises`";
            return Err(Problem::new(operation.span, message, hint));
        }
        let sizes = operation.parameters.iter().map(|it| self.model.layout(&it.ty).bytes);
        limits::VALUE.check(sizes.sum(), operation.span)?;
        self.add_operation(&written.name, operation)
    }

    fn parameter(&mut self, written: &ast::Parameter) -> Result<Parameter> {
        let Name { text: name, span, .. } = written.name.clone();
        let (doc, direction) = (written.doc.clone(), written.direction);
        Ok(Parameter { name, span, doc, direction, ty: self.ty(&written.ty)? })
    }

    fn attribute(&mut self, doc: &Doc, written: &ast::Attribute) -> Result<()> {
        let (ty, mut doc) = (self.ty(&written.ty)?, doc.clone());
        if let ([_, second, ..], 1..) =
            (&written.names[..], written.get_raises.len() + written.set_raises.len())
        {
            let message = "an attribute that raises exceptions must stand alone";
            return Err(Problem::new(second.span, message, "declare each one by itself"));
        }
        for name in &written.names {
            let getter = Operation {
                is_local: true,
                result: Some(ty.clone()),
                raises: self.raises(&written.get_raises)?,
                ..self.blank_operation(name, doc.clone(), Role::Getter)
            };
            let (span, direction, ty) = (name.span, Direction::In, ty.clone());
            let setter = Operation {
                parameters: vec![Parameter {
                    name: "value".into(),
                    span,
                    doc: None,
                    direction,
                    ty,
                }],
                raises: self.raises(&written.set_raises)?,
                ..self.blank_operation(name, doc.take(), Role::Setter)
            };
            self.add_operation(name, getter)?;
            if !written.is_readonly {
                self.add_operation(name, setter)?;
            }
        }
        Ok(())
    }

    fn raises(&self, paths: &[Path]) -> Result<Vec<Id>> {
        let mut seen = HashSet::new();
        let exception = |path| match self.lookup(path)? {
            id if !seen.insert(id) => Err(listed_twice(path)),
            id if matches!(self.model[id].kind, Kind::Exception(_)) => Ok(id),
            id => Err(self.misused(path, id, "an exception")),
        };
        paths.iter().map(exception).collect()
    }

    fn blank_operation(&self, name: &Name, doc: Doc, role: Role) -> Operation {
        Operation {
            interface: self.scope,
            name: name.text.clone(),
            span: name.span,
            doc,
            role,
            is_local: false,
            is_oneway: false,
            result: None,
            parameters: Vec::new(),
            raises: Vec::new(),
            concurrent: BTreeSet::new(),
        }
    }

    fn add_operation(&mut self, name: &Name, operation: Operation) -> Result<OperationId> {
        let id = self.model.add_operation(operation);
        if self.model[id].role != Role::Setter {
            self.declare(name, &None, Kind::Operation(id))?;
        }
        if let Kind::Interface(interface) = &mut self.model[self.scope].kind {
            interface.operations.push(id);
            limits::OPERATIONS.check(interface.operations.len(), name.span)?;
        }
        Ok(id)
    }
}

fn listed_twice(path: &Path) -> Problem {
    Problem::new(path.span, format!("`{path}` is listed twice"), "remove one")
}
