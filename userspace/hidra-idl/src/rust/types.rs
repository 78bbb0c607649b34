//! Paths, types and values, as they are written in the current module.

use proc_macro2::{Ident, Literal, TokenStream};
use quote::{format_ident, quote, ToTokens};

use super::names::{self, ident};
use super::Emitter;
use crate::model::{Id, Kind, Primitive, Sort, Type, Value, LONGEST_PLAIN_ARRAY};

impl Emitter<'_> {
    /// The path to an item of a scope's module.
    pub(super) fn path_within(self, scope: Id, item: &str) -> TokenStream {
        let (here, there) = (self.model.lineage(self.module), self.model.lineage(scope));
        let common = here.iter().zip(&there).take_while(|(here, there)| here == there).count();
        let up = here[common..].iter().map(|_| quote!(super));
        let down = there[common..].iter().map(|&id| ident(&names::snake(&self.model[id].name)));
        let item = ident(item);
        quote!(#(#up::)* #(#down::)* #item)
    }

    /// The path to the item that `style` names after a definition.
    pub(super) fn path(self, id: Id, style: fn(&str) -> String) -> TokenStream {
        let definition = &self.model[id];
        self.path_within(definition.parent.unwrap_or(Id::ROOT), &style(&definition.name))
    }

    /// A name of Rust's prelude, which is spelt out if the IDL has taken it.
    pub(super) fn prelude(self, name: &str) -> TokenStream {
        let module = self.facts.taken.contains(name).then(|| quote!(::std::prelude::v1::));
        let name = ident(name);
        quote!(#module #name)
    }

    /// A name for a type parameter that hides nothing.
    pub(super) fn generic(self, name: &str) -> Ident {
        format_ident!("{name}{}", if self.facts.taken.contains(name) { "_" } else { "" })
    }

    pub(super) fn ty(self, ty: &Type) -> TokenStream {
        let number = |number: &usize| Literal::usize_unsuffixed(*number);
        match ty {
            Type::Primitive(primitive) => ident(primitive.rust()).into_token_stream(),
            Type::String { bound: None, .. } => self.prelude("String"),
            Type::String { bound: Some(bound), .. } => {
                let bound = number(bound);
                quote!(::hidra_orb::BoundedString<#bound>)
            }
            Type::Sequence(element, bound) => {
                let (element, vec) = (self.ty(element), self.prelude("Vec"));
                match bound.as_ref().map(number) {
                    None => quote!(#vec<#element>),
                    Some(bound) => quote!(::hidra_orb::BoundedVec<#element, #bound>),
                }
            }
            Type::Array(element, length) => {
                let (element, count) = (self.ty(element), number(length));
                match *length {
                    ..=LONGEST_PLAIN_ARRAY => quote!([#element; #count]),
                    _ => quote!(::hidra_orb::Array<#element, #count>),
                }
            }
            Type::Object => quote!(::hidra_orb::Object),
            Type::Named(id) => match self.model[*id].kind.sort() {
                Some(Sort::Interface) => self.path(*id, names::reference),
                _ => self.path(*id, names::camel),
            },
        }
    }

    /// How a stub takes it: scalars by value, and all else by reference.
    pub(super) fn borrowed(self, ty: &Type) -> TokenStream {
        let owned = self.ty(ty);
        match self.model.unaliased(ty) {
            Type::Primitive(_) => owned,
            Type::Named(id) if matches!(self.model[*id].kind, Kind::Enum(_)) => owned,
            Type::String { bound: None, .. } => quote!(&str),
            Type::Sequence(element, None) => {
                let element = self.ty(element);
                quote!(&[#element])
            }
            _ => quote!(&#owned),
        }
    }

    pub(super) fn value(self, value: &Value, ty: &Type) -> TokenStream {
        match (value, self.model.unaliased(ty)) {
            (Value::Boolean(boolean), _) => quote!(#boolean),
            (Value::Integer(integer), _) => Literal::i128_unsuffixed(*integer).into_token_stream(),
            (Value::Float(float), Type::Primitive(Primitive::F32)) => {
                literal(&format!("{:?}", *float as f32))
            }
            (Value::Float(float), _) => literal(&format!("{float:?}")),
            (Value::Character(character), _) => quote!(#character),
            (Value::String(text), _) => quote!(#text),
            (Value::Enumerator(id), _) => {
                let (ty, variant) = (self.ty(ty), ident(&names::camel(&self.model[*id].name)));
                quote!(#ty::#variant)
            }
        }
    }
}

/// A number in a spelling that `Literal` has no constructor for.
pub fn literal(text: &str) -> TokenStream {
    text.parse().expect("the emitter writes valid numbers")
}
