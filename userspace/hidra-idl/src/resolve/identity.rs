//! Repository ids, as the pragmas make them.

use std::collections::HashMap;
use std::rc::Rc;

use super::Resolver;
use crate::diagnostic::{Problem, Result};
use crate::model::{Identity, Sort};
use crate::preprocess::Pragma;
use crate::syntax::ast::Path;

impl Resolver {
    /// Applies those that stand before the token at `position`.
    pub(super) fn apply_pragmas(&mut self, position: usize) -> Result<()> {
        let count = self.pragmas.iter().take_while(|(at, _)| *at <= position).count();
        for (_, pragma) in self.pragmas.drain(..count).collect::<Vec<_>>() {
            match pragma {
                Pragma::EnterFile => self.outer_prefixes.push(std::mem::take(&mut self.prefix)),
                Pragma::LeaveFile => self.restore_prefix(),
                Pragma::Prefix(prefix) => {
                    let replaced_scopes = self.model.lineage(self.scope).len();
                    self.prefix = Identity { prefix, replaced_scopes, ..Identity::default() };
                }
                Pragma::Id(path, id) => self.pin(&path, id, |it| &mut it.exact)?,
                Pragma::Version(path, version) => self.pin(&path, version, |it| &mut it.version)?,
            }
        }
        Ok(())
    }

    pub(super) fn restore_prefix(&mut self) {
        self.prefix = self.outer_prefixes.pop().expect("each file and scope pushed one");
    }

    fn pin(
        &mut self,
        path: &Path,
        value: Rc<str>,
        part: fn(&mut Identity) -> &mut Option<Rc<str>>,
    ) -> Result<()> {
        let id = self.lookup(path)?;
        let identity = &mut self.model[id].identity;
        let is_changed = part(identity).replace(value.clone()).is_some_and(|old| old != value);
        let both = identity.exact.as_ref().zip(identity.version.as_ref());
        if is_changed || both.is_some_and(|(id, version)| !id.ends_with(&format!(":{version}"))) {
            let message = format!("an earlier pragma gave `{path}` another repository id");
            return Err(Problem::new(path.span, message, "remove one of them"));
        }
        Ok(())
    }

    /// The ORB tells interfaces apart by nothing else.
    pub(super) fn check_repository_ids(&self) -> Result<()> {
        let model = &self.model;
        let mut owners = HashMap::new();
        for id in model.ids().filter(|&id| model[id].kind.sort() == Some(Sort::Interface)) {
            if let Some(first) = owners.insert(model.repository_id(id), id) {
                let message = format!("two interfaces have the id {:?}", model.repository_id(id));
                let problem = Problem::new(model[id].span, message, "change a `#pragma`");
                return Err(problem.see(model[first].span, "the other"));
            }
        }
        Ok(())
    }
}
