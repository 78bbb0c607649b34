//! Computes constant expressions, exactly or not at all.

use super::Resolver;
use crate::diagnostic::{Problem, Result};
use crate::model::{Id, Kind, Primitive, Type, Value};
use crate::signature;
use crate::source::Span;
use crate::syntax::ast::{self, Binary, Expression, Name, Path, Term, Unary};
use crate::syntax::Doc;

impl Resolver {
    pub(super) fn constant(
        &mut self,
        doc: &Doc,
        ty: &ast::Type,
        name: &Name,
        expression: &Expression,
    ) -> Result<()> {
        let ty = self.ty(ty)?;
        let value = self.evaluate(expression, &ty)?;
        self.declare(name, doc, Kind::Constant(ty, value)).map(drop)
    }

    /// A bound, or the length of an array.
    pub(super) fn size(&self, expression: &Expression) -> Result<usize> {
        match self.evaluate(expression, &Type::Primitive(Primitive::U32))? {
            Value::Integer(size @ 1..) => Ok(size as usize),
            _ => Err(Problem::new(expression.span, "this size is zero", "make it at least 1")),
        }
    }

    pub(super) fn evaluate(&self, expression: &Expression, ty: &Type) -> Result<Value> {
        let ty = self.model.unaliased(ty);
        let mut stack = Vec::new();
        let pop = |stack: &mut Vec<Value>| stack.pop().expect("the parser put operands first");
        for (term, span) in &expression.terms {
            let value = match term {
                Term::Literal(value) => value.clone(),
                Term::Named(path) => self.named_value(path)?,
                Term::Unary(operator) => unary(*operator, pop(&mut stack), ty, *span)?,
                Term::Binary(operator) => {
                    let (right, left) = (pop(&mut stack), pop(&mut stack));
                    binary(*operator, left, right, *span)?
                }
            };
            stack.push(value);
        }
        let value = pop(&mut stack);
        self.convert(&value, ty).map_err(|hint| {
            let value = signature::value(&self.model, &value);
            let ty = signature::ty(&self.model, ty, self.scope);
            Problem::new(expression.span, format!("{value} is not a value of `{ty}`"), hint)
        })
    }

    fn named_value(&self, path: &Path) -> Result<Value> {
        let id = self.lookup(path)?;
        match &self.model[id].kind {
            Kind::Constant(_, value) => Ok(value.clone()),
            Kind::Enumerator(_) => Ok(Value::Enumerator(id)),
            _ => Err(self.misused(path, id, "a constant")),
        }
    }

    /// The value as one of the type, or else a hint at what the type holds.
    fn convert(&self, value: &Value, ty: &Type) -> Result<Value, String> {
        let keep_if =
            |fits: bool, hint: &str| fits.then(|| value.clone()).ok_or_else(|| hint.to_owned());
        match ty {
            Type::Primitive(Primitive::Boolean) => {
                keep_if(matches!(value, Value::Boolean(_)), "write TRUE or FALSE")
            }
            Type::Primitive(Primitive::Char | Primitive::WideChar) => {
                keep_if(matches!(value, Value::Character(_)), "write a character in single quotes")
            }
            Type::Primitive(primitive) => match primitive.range() {
                Some(range) => keep_if(
                    matches!(value, Value::Integer(integer) if range.contains(integer)),
                    &format!("it holds the integers from {} to {}", range.start(), range.end()),
                ),
                None => float(value)
                    .filter(|&it| *primitive == Primitive::F64 || (it as f32).is_finite())
                    .map(Value::Float)
                    .ok_or_else(|| "write a number within its range".into()),
            },
            Type::String { bound, .. } => {
                let fits = |text: &str| bound.is_none_or(|bound| text.chars().count() <= bound);
                let hint = "write a string in double quotes, within any bound";
                keep_if(matches!(value, Value::String(text) if fits(text)), hint)
            }
            Type::Named(id) if matches!(self.model[*id].kind, Kind::Enum(_)) => {
                let is_own =
                    |it: Id| matches!(self.model[it].kind, Kind::Enumerator(of) if of == *id);
                keep_if(
                    matches!(*value, Value::Enumerator(it) if is_own(it)),
                    "name one of its values",
                )
            }
            _ => Err("a constant is a number, a character, a boolean, a string or an enum".into()),
        }
    }
}

fn float(value: &Value) -> Option<f64> {
    match *value {
        Value::Float(float) => Some(float),
        Value::Integer(integer) => Some(integer as f64),
        _ => None,
    }
}

fn unary(operator: Unary, operand: Value, ty: &Type, span: Span) -> Result<Value> {
    // In an unsigned type, `~` flips just that type's bits.
    let range = if let Type::Primitive(primitive) = ty { primitive.range() } else { None };
    let ones = range.filter(|range| *range.start() == 0).map_or(-1, |range| *range.end());
    match operator {
        Unary::Plus => binary(Binary::Multiply, Value::Integer(1), operand, span),
        Unary::Minus => binary(Binary::Multiply, Value::Integer(-1), operand, span),
        Unary::Not => binary(Binary::Xor, Value::Integer(ones), operand, span),
    }
}

fn binary(operator: Binary, left: Value, right: Value, span: Span) -> Result<Value> {
    let hint = "each step must fit in 64 bits, and a shift is by 0 to 63";
    let undefined = || Problem::new(span, "this overflows or divides by zero", hint);
    if let (&Value::Integer(left), &Value::Integer(right)) = (&left, &right) {
        return operator.apply(left, right).map(Value::Integer).ok_or_else(undefined);
    }
    let result = match (operator, float(&left).zip(float(&right))) {
        (Binary::Add, Some((left, right))) => left + right,
        (Binary::Subtract, Some((left, right))) => left - right,
        (Binary::Multiply, Some((left, right))) => left * right,
        (Binary::Divide, Some((left, right))) => left / right,
        _ => {
            let hint = "+ - * and / take numbers, and the other operators take integers";
            return Err(Problem::new(span, "this operator does not apply to these values", hint));
        }
    };
    result.is_finite().then_some(Value::Float(result)).ok_or_else(undefined)
}
