//! Interfaces, their attributes, and their operations with `local` and `concurrent`.

use super::{braced, declaration, documented_list, types};
use crate::diagnostic::Result;
use crate::model::{Direction, Sort};
use crate::syntax::ast::{Attribute, Definition, Export, Interface, Operation, Parameter, Path};
use crate::syntax::cursor::Cursor;
use crate::unsupported::Unsupported;

pub fn interface(cursor: &mut Cursor) -> Result<Definition> {
    cursor.advance();
    let name = cursor.name()?;
    if cursor.text() == ";" {
        return Ok(Definition::Forward(Sort::Interface, name));
    }
    let bases = if cursor.eat(":") { cursor.list(Cursor::path)? } else { Vec::new() };
    Ok(Definition::Interface(Interface { name, bases, body: braced(cursor, export)? }))
}

fn export(cursor: &mut Cursor) -> Result<Export> {
    if let Some(definition) = declaration(cursor)? {
        return Ok(Export::Definition(definition));
    }
    match (cursor.text(), cursor.ahead(1)) {
        ("readonly" | "attribute", _) => attribute(cursor).map(Export::Attribute),
        ("local", "readonly" | "attribute") => {
            Err(cursor.expected("`attribute`", "remove it: reading an attribute is always local"))
        }
        ("module" | "interface", _) => {
            Err(cursor.expected("an operation", "an interface holds no modules or interfaces"))
        }
        _ => operation(cursor).map(Export::Operation),
    }
}

fn attribute(cursor: &mut Cursor) -> Result<Attribute> {
    let is_readonly = cursor.eat("readonly");
    cursor.expect("attribute", "write `readonly attribute long size;`")?;
    let (ty, names) = (types::simple(cursor)?, cursor.list(Cursor::name)?);
    let get_raises = clause(cursor, if is_readonly { "raises" } else { "getraises" })?;
    let set_raises = if is_readonly { Vec::new() } else { clause(cursor, "setraises")? };
    if ["raises", "getraises", "setraises", "concurrent"].contains(&cursor.text()) {
        let hint = "a readonly attribute takes `raises`, and another `getraises` then `setraises`";
        return Err(cursor.expected("`;`", hint));
    }
    Ok(Attribute { is_readonly, ty, names, get_raises, set_raises })
}

fn operation(cursor: &mut Cursor) -> Result<Operation> {
    let order = "the order is `local oneway TYPE name(...) raises (...) concurrent (...)`";
    let (is_local, is_oneway) = (cursor.eat("local"), cursor.eat("oneway"));
    if cursor.text() == "local" {
        return Err(cursor.expected("a type", order));
    }
    let result = if cursor.eat("void") { None } else { Some(types::simple(cursor)?) };
    if cursor.text() == "(" {
        return Err(cursor.expected("a name", "an operation needs a result type, such as `void`"));
    }
    let (name, parameters) = (cursor.name()?, parameters(cursor)?);
    let raises = clause(cursor, "raises")?;
    if cursor.text() == "context" {
        return Err(cursor.unsupported(Unsupported::Context));
    }
    let concurrent = clause(cursor, "concurrent")?;
    if ["raises", "concurrent", "local"].contains(&cursor.text()) {
        return Err(cursor.expected("`;`", order));
    }
    Ok(Operation { is_local, is_oneway, result, name, parameters, raises, concurrent })
}

fn parameters(cursor: &mut Cursor) -> Result<Vec<Parameter>> {
    cursor.expect("(", "an interface holds operations; for data, write `attribute long size;`")?;
    if cursor.eat(")") {
        return Ok(Vec::new());
    }
    let parameters = documented_list(cursor, parameter)?;
    cursor.expect(")", "commas go between parameters, and an array needs a typedef")?;
    Ok(parameters.into_iter().map(|(doc, parameter)| Parameter { doc, ..parameter }).collect())
}

fn parameter(cursor: &mut Cursor) -> Result<Parameter> {
    let direction = Direction::ALL.into_iter().find(|direction| cursor.eat(direction.keyword()));
    let direction = direction.ok_or_else(|| {
        cursor.expected("`in`, `out` or `inout`", "a parameter looks like `in long amount`")
    })?;
    Ok(Parameter { doc: None, direction, ty: types::simple(cursor)?, name: cursor.name()? })
}

/// The names in `keyword (A, B)`, if that is next.
fn clause(cursor: &mut Cursor, keyword: &str) -> Result<Vec<Path>> {
    if !cursor.eat(keyword) {
        return Ok(Vec::new());
    }
    let hint = format!("write `{keyword} (First, Second)`");
    cursor.expect("(", &hint)?;
    let paths = cursor.list(Cursor::path)?;
    cursor.expect(")", &hint)?;
    Ok(paths)
}
