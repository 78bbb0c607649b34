//! Declaring names, and looking them up.

use super::Resolver;
use crate::diagnostic::{Problem, Result};
use crate::model::{Definition, Id, Identity, Kind, Sort};
use crate::syntax::ast::{Name, Path};
use crate::syntax::Doc;
use crate::unsupported::Unsupported;

impl Resolver {
    /// Adds a definition to the current scope, or returns the module that it reopens or the forward
    /// declaration that it completes.
    pub(super) fn declare(&mut self, name: &Name, doc: &Doc, kind: Kind) -> Result<Id> {
        self.apply_pragmas(name.position)?;
        let Some(id) = self.declared_in(self.scope, name) else {
            return Ok(self.add(name, doc, kind));
        };
        let earlier = &mut self.model[id];
        match (&earlier.kind, &kind) {
            (Kind::Module, Kind::Module) => earlier.doc = earlier.doc.take().or(doc.clone()),
            (Kind::Forward(sort), _) if kind.sort() == Some(*sort) => {
                let Identity { prefix, replaced_scopes, .. } = self.prefix.clone();
                earlier.identity = Identity { prefix, replaced_scopes, ..earlier.identity.clone() };
                (earlier.span, earlier.doc, earlier.kind) = (name.span, doc.clone(), kind);
            }
            _ => {
                let message = format!("`{}` is declared twice", name.text);
                let hint = match (&earlier.kind, &kind) {
                    (Kind::Enumerator(_), _) | (_, Kind::Enumerator(_)) => {
                        "rename one: enumerators belong to the scope around their enum"
                    }
                    (Kind::Operation(_), Kind::Operation(_)) => {
                        "rename one: IDL has no overloading"
                    }
                    _ => "rename one, or guard a file that is included twice with `#pragma once`",
                };
                return Err(Problem::new(name.span, message, hint).see(earlier.span, "first here"));
            }
        }
        Ok(id)
    }

    /// A forward declaration may be repeated, and may follow the definition.
    pub(super) fn declare_forward(&mut self, name: &Name, sort: Sort) -> Result<()> {
        match self.declared_in(self.scope, name) {
            Some(id) if self.model[id].kind.sort() == Some(sort) => Ok(()),
            _ => self.declare(name, &None, Kind::Forward(sort)).map(drop),
        }
    }

    fn add(&mut self, name: &Name, doc: &Doc, kind: Kind) -> Id {
        let is_child = !matches!(kind, Kind::Enumerator(_) | Kind::Operation(_));
        let id = self.model.add(Definition {
            name: name.text.clone(),
            span: name.span,
            doc: doc.clone(),
            parent: Some(self.scope),
            identity: self.prefix.clone(),
            kind,
            ..Definition::default()
        });
        self.names.insert((self.scope, name.text.clone()), id);
        self.model[self.scope].children.extend(is_child.then_some(id));
        id
    }

    pub(super) fn lookup(&self, path: &Path) -> Result<Id> {
        self.try_lookup(path)?.map_err(|(scope, name)| self.undefined(path, scope, name))
    }

    /// The definition, or else the name that is missing and the scope where the search began.
    pub(super) fn try_lookup<'a>(&self, path: &'a Path) -> Result<Result<Id, (Id, &'a Name)>> {
        let mut found = if path.is_absolute { Id::ROOT } else { self.scope };
        for (index, name) in path.names.iter().enumerate() {
            let reach = if index == 0 { usize::MAX } else { 1 };
            let mut scopes = self.model.outwards(found).take(reach);
            match scopes.find_map(|scope| self.visible_in(scope, name).transpose()) {
                Some(id) => found = id?,
                None => return Ok(Err((found, name))),
            }
        }
        Ok(Ok(found))
    }

    fn declared_in(&self, scope: Id, name: &Name) -> Option<Id> {
        self.names.get(&(scope, name.text.clone())).copied()
    }

    /// What a scope declares or inherits under a name.
    fn visible_in(&self, scope: Id, name: &Name) -> Result<Option<Id>> {
        if let Some(id) = self.declared_in(scope, name) {
            return Ok(Some(id));
        }
        // An interface comes after its bases, so the last to declare the name is hidden by none.
        let ancestors = self.model.ancestors(scope).iter().rev();
        let mut owners = ancestors.filter_map(|&it| Some((it, self.declared_in(it, name)?)));
        let Some((nearest, id)) = owners.next() else { return Ok(None) };
        let hidden = self.model.ancestors(nearest);
        let Some((_, rival)) = owners.find(|(owner, _)| !hidden.contains(owner)) else {
            return Ok(Some(id));
        };
        let [first, second] = [rival, id].map(|id| self.model.scoped_name(id));
        let message = format!("`{}` is inherited from two bases", name.text);
        Err(Problem::new(name.span, message, format!("write `{first}` or `{second}`")))
    }

    fn undefined(&self, path: &Path, scope: Id, name: &Name) -> Problem {
        let names: Vec<_> = path.names.iter().map(|name| &*name.text).collect();
        let built_in = match names[..] {
            ["TypeCode"] | ["CORBA", "TypeCode"] => Some(Unsupported::TypeCode),
            ["ValueBase"] | ["CORBA", "ValueBase"] => Some(Unsupported::ValueType),
            ["CORBA", _, ..] => Some(Unsupported::CorbaBuiltIn),
            _ => None,
        };
        if let Some(construct) = built_in {
            return Problem::unsupported(construct, path.span);
        }
        let is_alike = |&id: &Id| self.model[id].name.eq_ignore_ascii_case(&name.text);
        let is_near = |&id: &Id| self.model[id].parent == Some(scope);
        let alike = self.model.ids().filter(is_alike).max_by_key(is_near);
        let hint = match (&*name.text, alike) {
            (_, Some(id)) => format!("did you mean `{}`?", self.model.scoped_name(id)),
            ("int", _) => "IDL calls it `long`".into(),
            ("bool", _) => "IDL calls it `boolean`".into(),
            ("byte", _) => "IDL calls it `octet`".into(),
            ("String", _) => "IDL calls it `string`".into(),
            ("true" | "false", _) => "IDL has `TRUE` and `FALSE`".into(),
            _ => "declare it before this place, or include the file that does".into(),
        };
        Problem::new(name.span, format!("`{path}` is not defined"), hint)
    }

    /// The error for a name that stands for the wrong kind of thing.
    pub(super) fn misused(&self, path: &Path, id: Id, wanted: &str) -> Problem {
        let message = format!("`{path}` is {}, not {wanted}", self.model[id].kind.noun());
        let hint =
            format!("name {wanted} here; `::` before a name starts from the outermost scope");
        Problem::new(path.span, message, hint).see(self.model[id].span, "declared here")
    }
}
