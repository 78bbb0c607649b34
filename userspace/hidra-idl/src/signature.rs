//! Writes parts of the model as IDL again, for people to read.

use crate::model::{Id, Model, Operation, Type, Value};

/// One line, without `concurrent`, which is a matter of the whole interface.
pub fn operation(model: &Model, operation: &Operation) -> String {
    let scope = operation.interface;
    let parameters: Vec<_> = (operation.parameters.iter())
        .map(|it| format!("{} {} {}", it.direction.keyword(), ty(model, &it.ty, scope), it.name))
        .collect();
    let raises: Vec<_> = operation.raises.iter().map(|&id| name(model, id, scope)).collect();
    let words = [
        operation.is_local.then(|| "local".into()),
        operation.is_oneway.then(|| "oneway".into()),
        Some(operation.result.as_ref().map_or("void".into(), |result| ty(model, result, scope))),
        Some(format!("{}({})", operation.wire_name(), parameters.join(", "))),
        (!raises.is_empty()).then(|| format!("raises ({})", raises.join(", "))),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// As it would be written within `scope`.
pub fn ty(model: &Model, of: &Type, scope: Id) -> String {
    match of {
        Type::Primitive(primitive) => primitive.keyword().into(),
        Type::String { is_wide, bound } => {
            let keyword = if *is_wide { "wstring" } else { "string" };
            bound.map_or(keyword.into(), |bound| format!("{keyword}<{bound}>"))
        }
        Type::Sequence(element, bound) => {
            let bound = bound.map(|bound| format!(", {bound}")).unwrap_or_default();
            format!("sequence<{}{bound}>", ty(model, element, scope))
        }
        Type::Array(element, length) => {
            // The outermost dimension comes first.
            let mut text = ty(model, element, scope);
            text.insert_str(text.find('[').unwrap_or(text.len()), &format!("[{length}]"));
            text
        }
        Type::Object => "Object".into(),
        Type::Named(id) => name(model, *id, scope),
    }
}

pub fn value(model: &Model, value: &Value) -> String {
    match value {
        Value::Boolean(true) => "TRUE".into(),
        Value::Boolean(false) => "FALSE".into(),
        Value::Integer(integer) => integer.to_string(),
        Value::Float(float) => format!("{float:?}"),
        Value::Character(character) => format!("{character:?}"),
        Value::String(text) => format!("{text:?}"),
        Value::Enumerator(id) => model[*id].name.to_string(),
    }
}

fn name(model: &Model, id: Id, scope: Id) -> String {
    let mut in_sight = model.outwards(scope).chain(model.ancestors(scope).iter().copied());
    match in_sight.any(|scope| Some(scope) == model[id].parent) {
        true => model[id].name.to_string(),
        false => model.scoped_name(id),
    }
}
