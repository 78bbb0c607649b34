//! The parser: recursive descent over preprocessed tokens. This file has modules and what they hold.

mod expression;
mod interface;
mod types;

use crate::diagnostic::{Problem, Result};
use crate::model::Sort;
use crate::source::Span;
use crate::syntax::ast::{Body, Definition};
use crate::syntax::cursor::Cursor;
use crate::syntax::{Doc, Token};
use crate::unsupported::Unsupported;

pub fn specification(tokens: &[Token], end: Span) -> Result<Body<Definition>> {
    let mut cursor = Cursor::new(tokens, end, "the end of the file");
    let body = items(&mut cursor, definition)?;
    cursor.expect_end("this closes nothing")?;
    Ok(body)
}

/// Items that each end with a semicolon, up to a closing brace or the end.
fn items<T>(cursor: &mut Cursor, item: fn(&mut Cursor) -> Result<T>) -> Result<Body<T>> {
    let mut items = Vec::new();
    while let Some(first) = cursor.peek().filter(|token| !token.is("}")) {
        let item = item(cursor)?;
        cursor.expect(";", "every declaration ends with a semicolon, even after a brace")?;
        items.push((doc(first, cursor), item));
    }
    Ok(Body { items, end: cursor.position() })
}

fn braced<T>(cursor: &mut Cursor, item: fn(&mut Cursor) -> Result<T>) -> Result<Body<T>> {
    let opening = cursor.span();
    cursor.expect("{", "the body goes between braces")?;
    let body = cursor.nested(|cursor| items(cursor, item))?;
    if !cursor.eat("}") {
        return Err(Problem::new(opening, "this brace is never closed", "add `};`"));
    }
    Ok(body)
}

/// The comments on what was just parsed: those before it, or else the one that ends its line.
fn doc(first: &Token, cursor: &Cursor) -> Doc {
    first.before.clone().or_else(|| match cursor.taken() {
        // Under a block people only repeat its name, as in `}; // Bank`.
        [.., brace, _] if brace.is("}") && brace.starts_line => None,
        taken => taken.last()?.after.clone(),
    })
}

/// One or more between commas, each with its comments.
fn documented_list<T>(
    cursor: &mut Cursor,
    item: fn(&mut Cursor) -> Result<T>,
) -> Result<Vec<(Doc, T)>> {
    let mut items = Vec::new();
    loop {
        let first = cursor.peek();
        let item = item(cursor)?;
        let has_more = cursor.eat(",");
        items.push((first.and_then(|first| doc(first, cursor)), item));
        if !has_more {
            return Ok(items);
        }
    }
}

fn definition(cursor: &mut Cursor) -> Result<Definition> {
    if let Some(definition) = declaration(cursor)? {
        return Ok(definition);
    }
    match cursor.text() {
        "module" => module(cursor),
        "interface" => interface::interface(cursor),
        "component" | "home" | "eventtype" | "porttype" | "connector" => {
            Err(cursor.unsupported(Unsupported::Component))
        }
        "import" => Err(cursor.unsupported(Unsupported::Import)),
        _ => Err(cursor.expected(
            "a definition",
            "one starts with module, interface, struct, union, enum, exception, typedef or const",
        )),
    }
}

fn module(cursor: &mut Cursor) -> Result<Definition> {
    cursor.advance();
    let name = cursor.name()?;
    if cursor.text() == "<" {
        return Err(cursor.unsupported(Unsupported::TemplateModule));
    }
    Ok(Definition::Module(name, braced(cursor, definition)?))
}

/// A definition of the kinds that both modules and interfaces hold, if one is next.
fn declaration(cursor: &mut Cursor) -> Result<Option<Definition>> {
    if let Some(construct) = unsupported_declaration(cursor) {
        return Err(cursor.unsupported(construct));
    }
    let forward = |cursor: &mut Cursor, sort| {
        cursor.advance();
        cursor.name().map(|name| Definition::Forward(sort, name))
    };
    Ok(Some(match (cursor.text(), cursor.ahead(2)) {
        ("struct", ";") => forward(cursor, Sort::Struct)?,
        ("union", ";") => forward(cursor, Sort::Union)?,
        ("struct" | "union" | "enum" | "exception", _) => {
            Definition::Constructed(types::constructed(cursor)?)
        }
        _ if cursor.eat("typedef") => Definition::Typedef(types::declaration(cursor)?),
        _ if cursor.eat("const") => {
            let (ty, name) = (types::simple(cursor)?, cursor.name()?);
            cursor.expect("=", "write `const long SIZE = 10;`")?;
            Definition::Constant(ty, name, expression::expression(cursor)?)
        }
        _ => return Ok(None),
    }))
}

fn unsupported_declaration(cursor: &Cursor) -> Option<Unsupported> {
    // The later keywords may also be names, as of the type that an operation returns.
    let is_operation = cursor.ahead(2) == "(";
    Some(match (cursor.text(), cursor.ahead(1)) {
        ("valuetype", _) | ("abstract" | "custom", "valuetype") => Unsupported::ValueType,
        ("abstract" | "custom", "eventtype") => Unsupported::Component,
        ("abstract", _) => Unsupported::AbstractInterface,
        ("local", "interface") => Unsupported::LocalInterface,
        ("native", _) => Unsupported::Native,
        ("typeid" | "typeprefix", _) if !is_operation => Unsupported::TypeId,
        ("bitset" | "bitmask", _) if !is_operation => Unsupported::Bits,
        _ => return None,
    })
}
