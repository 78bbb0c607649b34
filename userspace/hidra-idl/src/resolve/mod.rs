//! Turns the syntax tree into the model, in one pass, since IDL declares each name before its use.

mod constants;
mod identity;
mod interfaces;
mod scopes;
mod types;
mod unions;

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use crate::diagnostic::{Problem, Result, Warnings};
use crate::model::{Id, Identity, Kind, Model, Sort};
use crate::preprocess::Pragma;
use crate::syntax::ast::{self, Body};
use crate::syntax::Doc;

pub fn run(
    tree: &Body<ast::Definition>,
    pragmas: Vec<(usize, Pragma)>,
    warnings: &mut Warnings,
) -> Result<Model> {
    let mut resolver = Resolver {
        model: Model::new(),
        names: HashMap::new(),
        scope: Id::ROOT,
        pragmas: pragmas.into(),
        prefix: Identity::default(),
        outer_prefixes: Vec::new(),
        stubs: 0,
    };
    resolver.within(Id::ROOT, tree.end, |resolver| resolver.definitions(tree))?;
    resolver.check_forward_declarations(warnings)?;
    resolver.check_repository_ids()?;
    Ok(resolver.model)
}

struct Resolver {
    model: Model,
    /// What each scope declares.
    names: HashMap<(Id, Rc<str>), Id>,
    scope: Id,
    /// Those yet to be applied.
    pragmas: VecDeque<(usize, Pragma)>,
    /// What a definition here gets from `#pragma prefix`.
    prefix: Identity,
    /// Those of the scopes and files around this place.
    outer_prefixes: Vec<Identity>,
    /// What counts against `limits::STUBS`.
    stubs: usize,
}

impl Resolver {
    fn definitions(&mut self, body: &Body<ast::Definition>) -> Result<()> {
        body.items.iter().try_for_each(|(doc, definition)| self.definition(doc, definition))
    }

    fn definition(&mut self, doc: &Doc, definition: &ast::Definition) -> Result<()> {
        match definition {
            ast::Definition::Module(name, body) => {
                let module = self.declare(name, doc, Kind::Module)?;
                self.within(module, body.end, |resolver| resolver.definitions(body))
            }
            ast::Definition::Forward(sort, name) => self.declare_forward(name, *sort),
            ast::Definition::Interface(interface) => self.interface(doc, interface),
            ast::Definition::Constructed(constructed) => {
                self.constructed(doc, constructed).map(drop)
            }
            ast::Definition::Typedef(declaration) => self.typedef(doc, declaration),
            ast::Definition::Constant(ty, name, value) => self.constant(doc, ty, name, value),
        }
    }

    /// Resolves the contents of a scope, which end at the position `end`.
    fn within<T>(
        &mut self,
        scope: Id,
        end: usize,
        resolve: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = std::mem::replace(&mut self.scope, scope);
        self.outer_prefixes.push(self.prefix.clone());
        let contents = resolve(self)?;
        self.apply_pragmas(end)?;
        self.restore_prefix();
        self.scope = outer;
        Ok(contents)
    }

    fn check_forward_declarations(&self, warnings: &mut Warnings) -> Result<()> {
        for id in self.model.ids() {
            let Kind::Forward(sort) = self.model[id].kind else { continue };
            let span = self.model[id].span;
            let message = format!("`{}` is declared but never defined", self.model.scoped_name(id));
            if sort != Sort::Interface {
                return Err(Problem::new(
                    span,
                    message,
                    "define it, or include the file that does",
                ));
            }
            warnings.push(Problem::new(
                span,
                message,
                "its references can be passed but not called",
            ));
        }
        Ok(())
    }
}
