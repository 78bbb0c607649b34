//! The traits that data types derive, and what serde is told of them.

use std::collections::HashSet;

use proc_macro2::TokenStream;
use quote::quote;

use super::Emitter;
use crate::cycles;
use crate::model::{Id, Model, Type};

/// The types that hold a float at any depth, and so have no `Eq` or `Hash`.
pub fn inexact(model: &Model) -> HashSet<Id> {
    let mut inexact = HashSet::new();
    for component in cycles::components(model) {
        let mut members = component.iter().flat_map(|&id| model[id].kind.members());
        if members.any(|member| is_inexact(model, &inexact, &member.ty)) {
            inexact.extend(component);
        }
    }
    inexact
}

fn is_inexact(model: &Model, inexact: &HashSet<Id>, ty: &Type) -> bool {
    match model.innermost(ty) {
        Type::Primitive(primitive) => primitive.is_float(),
        Type::Named(id) => inexact.contains(id),
        _ => false,
    }
}

pub fn serde() -> TokenStream {
    quote!(::hidra_orb::support::serde)
}

/// The attribute that shows serde's derives where serde is, since users need not depend on it.
pub fn serde_options(options: TokenStream) -> TokenStream {
    quote!(#[serde(crate = "::hidra_orb::support::serde", #options)])
}

/// In JSON, things keep their IDL spelling.
pub fn rename(rust: &str, idl: &str) -> Option<TokenStream> {
    let is_same = rust == idl && !super::names::ident(rust).to_string().ends_with('_');
    (!is_same).then(|| quote!(#[serde(rename = #idl)]))
}

impl Emitter<'_> {
    /// The attributes of a struct or an enum that holds values of these types.
    pub(super) fn derives<'t>(self, types: impl IntoIterator<Item = &'t Type>) -> TokenStream {
        let (mut is_copy, mut is_exact) = (true, true);
        for ty in types {
            is_copy &= self.model.layout(ty).is_copy;
            is_exact &= !is_inexact(self.model, &self.facts.inexact, ty);
        }
        let (copy, exact) = (is_copy.then(|| quote!(Copy,)), is_exact.then(|| quote!(Eq, Hash)));
        let (serde, options) = (serde(), serde_options(quote!(deny_unknown_fields)));
        quote! {
            #[derive(Clone, #copy Debug, PartialEq, #exact)]
            #[derive(#serde::Serialize, #serde::Deserialize)]
            #options
        }
    }
}
