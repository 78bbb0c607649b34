//! Refuses two things that would have one name in Rust.

use std::collections::HashMap;

use super::names::{self, camel, snake};
use crate::diagnostic::{Problem, Result};
use crate::model::{Id, Kind, Model, Operation};
use crate::source::Span;

/// Something's name in Rust, its name in IDL, and where it is declared.
type Claim<'a> = (String, &'a str, Span);

pub fn check_names(model: &Model) -> Result<()> {
    for id in model.ids() {
        distinct(model, id, module(model, id))?;
        distinct(model, id, parts(model, id))?;
    }
    model.operations().try_for_each(|(_, operation)| check_operation(model, operation))
}

/// The items in a scope's module.
fn module(model: &Model, id: Id) -> impl Iterator<Item = Claim<'_>> {
    let declared = model[id].children.iter().flat_map(move |&child| {
        let claim = move |item| (item, &*model[child].name, model[child].span);
        names::items(model, child).into_iter().map(claim)
    });
    let messages = model.own_operations(id).map(|id| &model[id]).flat_map(|operation| {
        let items = [names::arguments, names::reply, names::error].map(|name| name(operation));
        items.into_iter().flatten().map(|item| (item, &*operation.name, operation.span))
    });
    declared.chain(messages)
}

/// A definition's fields, variants or methods.
fn parts(model: &Model, id: Id) -> Vec<Claim<'_>> {
    let kind = &model[id].kind;
    let members = |style: fn(&str) -> String| {
        kind.members().into_iter().map(move |it| (style(&it.name), &*it.name, it.span))
    };
    match kind {
        Kind::Enum(enumerators) => (enumerators.iter().map(|&id| &model[id]))
            .map(|it| (camel(&it.name), &*it.name, it.span))
            .collect(),
        Kind::Interface(interface) => (interface.operations.iter().map(|&id| &model[id]))
            .map(|it| (names::method(it), &*it.name, it.span))
            .collect(),
        Kind::Union(union) if union.has_implicit_default => {
            let implicit = (camel(names::IMPLICIT_DEFAULT), &*model[id].name, model[id].span);
            [implicit].into_iter().chain(members(camel)).collect()
        }
        Kind::Union(_) => members(camel).collect(),
        _ => members(snake).collect(),
    }
}

fn check_operation(model: &Model, operation: &Operation) -> Result<()> {
    let scope = operation.interface;
    distinct(
        model,
        scope,
        operation.parameters.iter().map(|it| (snake(&it.name), &*it.name, it.span)),
    )?;

    let result = (names::result(operation).into(), &*operation.name, operation.span);
    let outputs = operation.outputs().map(|it| (snake(&it.name), &*it.name, it.span));
    distinct(model, scope, operation.result.as_ref().map(|_| result).into_iter().chain(outputs))?;

    let exceptions = names::exceptions(model, operation).into_iter().zip(&operation.raises);
    distinct(
        model,
        scope,
        exceptions.map(|(it, &id)| (camel(&it), &*model[id].name, model[id].span)),
    )
}

fn distinct<'a>(
    model: &Model,
    scope: Id,
    claims: impl IntoIterator<Item = Claim<'a>>,
) -> Result<()> {
    let mut claimed = HashMap::new();
    for (rust, name, span) in claims {
        let Some((rival, first)) = claimed.insert(rust.clone(), (name, span)) else { continue };
        let place = match scope {
            Id::ROOT => String::new(),
            _ => format!(" in `{}`", model.scoped_name(scope)),
        };
        let message = match rival == name {
            true => format!("`{name}` is declared twice{place}"),
            false => format!("`{rival}` and `{name}`{place} both need the name `{rust}` in Rust"),
        };
        return Err(Problem::new(span, message, "rename one of them").see(first, "the other"));
    }
    Ok(())
}
