//! Structs, exceptions, enums, typedefs and constants.

use proc_macro2::TokenStream;
use quote::quote;

use super::derives::rename;
use super::names::{self, ident};
use super::{docs, Emitter};
use crate::model::{Id, Member, Primitive, Type, Value};
use crate::syntax::Doc;

/// The attribute that bounds how deep a value may be nested through this member.
pub fn recursion_guard(member: &Member) -> Option<TokenStream> {
    member.is_recursive.then(|| quote!(#[serde(with = "::hidra_orb::support::nested")]))
}

impl Emitter<'_> {
    pub(super) fn field(self, name: &str, doc: &Doc, ty: &Type) -> TokenStream {
        let doc = docs::part(doc, name);
        // Serde would otherwise take them one at a time. The encoding is the same.
        let as_bytes =
            self.is_bytes(ty).then(|| quote!(#[serde(with = "::hidra_orb::support::serde_bytes")]));
        let (rust, ty) = (names::snake(name), self.ty(ty));
        let (rename, field) = (rename(&rust, name), ident(&rust));
        quote!(#doc #rename #as_bytes pub #field: #ty)
    }

    fn is_bytes(self, ty: &Type) -> bool {
        let Type::Sequence(element, None) = self.model.unaliased(ty) else { return false };
        matches!(self.model.unaliased(element), Type::Primitive(Primitive::U8))
    }

    pub(super) fn record(self, id: Id, members: &[Member]) -> TokenStream {
        let (doc, name) = (self.doc(id), self.path(id, names::camel));
        let derives = self.derives(members.iter().map(|member| &member.ty));
        let guards = members.iter().map(recursion_guard);
        let fields = members.iter().map(|it| self.field(&it.name, &it.doc, &it.ty));
        match members {
            [] => quote!(#doc #derives pub struct #name;),
            _ => quote!(#doc #derives pub struct #name { #(#guards #fields,)* }),
        }
    }

    pub(super) fn exception(self, id: Id, members: &[Member]) -> TokenStream {
        let record = self.record(id, members);
        let error = error(self.path(id, names::camel), quote!(::std::fmt::Debug::fmt(self, f)));
        quote!(#record #error)
    }

    pub(super) fn enumeration(self, id: Id, enumerators: &[Id]) -> TokenStream {
        let (doc, derives, name) = (self.doc(id), self.derives([]), self.path(id, names::camel));
        let variants = enumerators.iter().map(|&id| {
            let enumerator = &self.model[id];
            variant(&enumerator.name, docs::part(&enumerator.doc, &enumerator.name))
        });
        quote!(#doc #derives pub enum #name { #(#variants,)* })
    }

    pub(super) fn alias(self, id: Id, target: &Type) -> TokenStream {
        let (doc, name, target) = (self.doc(id), self.path(id, names::camel), self.ty(target));
        quote!(#doc pub type #name = #target;)
    }

    pub(super) fn constant(self, id: Id, ty: &Type, value: &Value) -> TokenStream {
        let (doc, name) = (self.doc(id), self.path(id, names::constant));
        let rust = if let Value::String(_) = value { quote!(&str) } else { self.ty(ty) };
        let value = self.value(value, ty);
        quote!(#doc pub const #name: #rust = #value;)
    }
}

/// A variant up to its fields.
pub fn variant(name: &str, doc: TokenStream) -> TokenStream {
    let rust = names::camel(name);
    let (rename, variant) = (rename(&rust, name), ident(&rust));
    quote!(#doc #rename #variant)
}

/// Makes a type an error, which `display` writes to `f`.
pub fn error(name: TokenStream, display: TokenStream) -> TokenStream {
    quote! {
        impl ::std::fmt::Display for #name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result { #display }
        }

        impl ::std::error::Error for #name {}
    }
}
