//! Types, and the definitions of structs, exceptions, unions and enums.

use super::expression::{bound, expression};
use super::{braced, documented_list};
use crate::diagnostic::{Problem, Result};
use crate::model::Primitive;
use crate::syntax::ast::{Arm, Constructed, Declaration, Declarator, Type, TypeKind};
use crate::syntax::cursor::Cursor;
use crate::unsupported::Unsupported;

/// A type that defines nothing.
pub fn simple(cursor: &mut Cursor) -> Result<Type> {
    let start = cursor.span();
    let kind = match (cursor.text(), cursor.ahead(1)) {
        ("any", _) => return Err(cursor.unsupported(Unsupported::Any)),
        ("fixed", _) => return Err(cursor.unsupported(Unsupported::Fixed)),
        ("long", "double") => return Err(cursor.unsupported(Unsupported::LongDouble)),
        ("map", "<") => return Err(cursor.unsupported(Unsupported::Map)),
        ("string" | "wstring", _) => string(cursor)?,
        ("sequence", _) => cursor.nested(sequence)?,
        _ if cursor.eat("Object") => TypeKind::Object,
        ("CORBA", "::") if cursor.ahead(2) == "Object" => {
            (0..3).for_each(|_| cursor.advance());
            TypeKind::Object
        }
        _ if cursor.is_at_path() => TypeKind::Named(cursor.path()?),
        _ => TypeKind::Primitive(primitive(cursor)?),
    };
    Ok(Type { kind, span: cursor.since(start) })
}

fn primitive(cursor: &mut Cursor) -> Result<Primitive> {
    let words = |primitive: Primitive| primitive.keyword().split(' ');
    let is_next = |&it: &Primitive| words(it).enumerate().all(|(n, word)| cursor.ahead(n) == word);
    let longest = Primitive::ALL.into_iter().filter(is_next).max_by_key(|&it| words(it).count());
    let primitive = longest.ok_or_else(|| {
        let hint = match cursor.text() {
            "unsigned" => "`short`, `long` or `long long` must follow",
            "struct" | "union" | "enum" => "define it beforehand, and write only its name here",
            _ => "types look like `long`, `string`, `sequence<octet>` or `Bank::Account`",
        };
        cursor.expected("a type", hint)
    })?;
    words(primitive).for_each(|_| cursor.advance());
    Ok(primitive)
}

fn string(cursor: &mut Cursor) -> Result<TypeKind> {
    let is_wide = cursor.text() == "wstring";
    cursor.advance();
    if !cursor.eat("<") {
        return Ok(TypeKind::String { is_wide, bound: None });
    }
    let bound = Some(bound(cursor)?);
    cursor.close_angle("write `string<10>`")?;
    Ok(TypeKind::String { is_wide, bound })
}

fn sequence(cursor: &mut Cursor) -> Result<TypeKind> {
    let hint = "write `sequence<long>` or `sequence<long, 10>`";
    cursor.advance();
    cursor.expect("<", hint)?;
    let element = simple(cursor)?;
    let bound = cursor.eat(",").then(|| bound(cursor)).transpose()?;
    cursor.close_angle(hint)?;
    Ok(TypeKind::Sequence(element.into(), bound))
}

/// A type that may be defined on the spot.
fn simple_or_inline(cursor: &mut Cursor) -> Result<Type> {
    let span = cursor.span();
    match cursor.text() {
        "struct" | "union" | "enum" => {
            Ok(Type { kind: TypeKind::Inline(constructed(cursor)?.into()), span })
        }
        _ => simple(cursor),
    }
}

pub fn declaration(cursor: &mut Cursor) -> Result<Declaration> {
    Ok(Declaration { ty: simple_or_inline(cursor)?, declarators: cursor.list(declarator)? })
}

fn declarator(cursor: &mut Cursor) -> Result<Declarator> {
    let name = cursor.name()?;
    let mut dimensions = Vec::new();
    while cursor.eat("[") {
        dimensions.push(expression(cursor)?);
        cursor.expect("]", "write `long cells[3][3]`")?;
    }
    Ok(Declarator { name, dimensions })
}

/// What starts with `struct`, `exception`, `union` or `enum`.
pub fn constructed(cursor: &mut Cursor) -> Result<Constructed> {
    let keyword = cursor.text();
    cursor.advance();
    let name = cursor.name()?;
    Ok(match keyword {
        "struct" if cursor.text() == ":" => {
            return Err(cursor.unsupported(Unsupported::StructInheritance));
        }
        "struct" => Constructed::Struct(name, braced(cursor, declaration)?),
        "exception" => Constructed::Exception(name, braced(cursor, declaration)?),
        "union" => {
            let hint = "write `union Name switch (long) { case 1: string text; };`";
            cursor.expect("switch", hint)?;
            cursor.expect("(", hint)?;
            let discriminator = cursor.nested(simple_or_inline)?;
            cursor.expect(")", hint)?;
            Constructed::Union(name, discriminator.into(), braced(cursor, arm)?)
        }
        _ => {
            let hint = "write `enum Colour { red, green };`, with no values";
            cursor.expect("{", hint)?;
            let enumerators = documented_list(cursor, |cursor| match cursor.text() {
                "}" => Err(cursor.expected("an enumerator", "no comma follows the last one")),
                _ => cursor.name(),
            })?;
            cursor.expect("}", hint)?;
            Constructed::Enum(name, enumerators)
        }
    })
}

fn arm(cursor: &mut Cursor) -> Result<Arm> {
    let hint = "each member of a union follows `case VALUE:` or `default:`";
    let (mut labels, mut default) = (Vec::new(), None);
    loop {
        let span = cursor.span();
        if cursor.eat("case") {
            labels.push(expression(cursor)?);
        } else if cursor.eat("default") {
            if default.replace(span).is_some() {
                return Err(Problem::new(span, "a second `default`", "remove one"));
            }
        } else if labels.is_empty() && default.is_none() {
            return Err(cursor.expected("a label", hint));
        } else {
            let (ty, declarator) = (simple_or_inline(cursor)?, declarator(cursor)?);
            return Ok(Arm { labels, default, ty, declarator });
        }
        cursor.expect(":", hint)?;
    }
}
