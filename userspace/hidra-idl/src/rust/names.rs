//! What things are called in Rust.

use heck::{ToShoutySnakeCase, ToSnakeCase, ToUpperCamelCase};
use proc_macro2::{Ident, Span};

use crate::model::{Id, Kind, Model, Operation, Role};

/// Of every edition, since the code is compiled in the user's.
const KEYWORDS: &str = "abstract as async await become box break const continue do dyn else enum \
    extern false final fn for gen if impl in let loop macro match mod move mut override priv pub ref \
    return static struct trait true try type typeof unsafe unsized use virtual where while yield";

pub fn ident(name: &str) -> Ident {
    match name {
        // These have no raw form. No other name ends in an underscore.
        "self" | "Self" | "super" | "crate" => Ident::new(&format!("{name}_"), Span::call_site()),
        _ if KEYWORDS.split(' ').any(|it| it == name) => Ident::new_raw(name, Span::call_site()),
        _ => Ident::new(name, Span::call_site()),
    }
}

/// For modules, fields and parameters.
pub fn snake(name: &str) -> String {
    name.to_snake_case()
}

/// For types, traits and variants.
pub fn camel(name: &str) -> String {
    name.to_upper_camel_case()
}

pub fn constant(name: &str) -> String {
    name.to_shouty_snake_case()
}

pub fn reference(interface: &str) -> String {
    camel(interface) + "Ref"
}

pub fn asynchronous(interface: &str) -> String {
    camel(interface) + "Async"
}

/// All that a definition adds to the module around it.
pub fn items(model: &Model, id: Id) -> Vec<String> {
    let name = &model[id].name;
    match model[id].kind {
        Kind::Module => vec![snake(name)],
        Kind::Interface(_) => vec![camel(name), reference(name), asynchronous(name), snake(name)],
        Kind::Forward(_) => vec![reference(name), asynchronous(name)],
        Kind::Constant(..) => vec![constant(name)],
        Kind::Enumerator(_) | Kind::Operation(_) => Vec::new(),
        _ if model[id].children.is_empty() => vec![camel(name)],
        _ => vec![camel(name), snake(name)],
    }
}

pub fn method(operation: &Operation) -> String {
    match operation.role {
        Role::Setter => format!("set_{}", snake(&operation.name)),
        Role::Plain | Role::Getter => snake(&operation.name),
    }
}

/// The struct of an operation's inputs, if it has any.
pub fn arguments(operation: &Operation) -> Option<String> {
    operation.inputs().next().map(|_| camel(&method(operation)) + "Arguments")
}

/// The struct of an operation's outputs, if it has several.
pub fn reply(operation: &Operation) -> Option<String> {
    let outputs = operation.result.iter().count() + operation.outputs().count();
    (outputs > 1).then(|| camel(&method(operation)) + "Reply")
}

/// The enum of an operation's exceptions, if it has any.
pub fn error(operation: &Operation) -> Option<String> {
    operation.raises.first().map(|_| camel(&method(operation)) + "Error")
}

/// The field of a reply that holds the return value.
pub fn result(operation: &Operation) -> &'static str {
    let is_taken = operation.outputs().any(|output| snake(&output.name) == "result");
    if is_taken {
        "return_value"
    } else {
        "result"
    }
}

/// What an operation calls each of its exceptions: by its scoped name only if it has a namesake.
pub fn exceptions(model: &Model, operation: &Operation) -> Vec<String> {
    let mut sorted: Vec<_> = operation.raises.iter().map(|&id| camel(&model[id].name)).collect();
    sorted.sort();
    let name = |&id: &Id| {
        let own = camel(&model[id].name);
        match sorted.get(sorted.partition_point(|other| *other < own) + 1) == Some(&own) {
            true => model.scoped_name(id),
            false => model[id].name.to_string(),
        }
    };
    operation.raises.iter().map(name).collect()
}

/// The variant of a union for the values that select no member.
pub const IMPLICIT_DEFAULT: &str = "default";
