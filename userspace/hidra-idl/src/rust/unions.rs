//! Unions. Each arm is a variant, which keeps the discriminator unless only one value selects it.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};

use super::data::{recursion_guard, variant};
use super::derives::serde;
use super::names::{self, ident};
use super::{docs, Emitter};
use crate::model::{Arm, Id, Member, Union, Value};

/// One variant, and what it adds to the enum's `impl`.
struct Variant {
    declaration: TokenStream,
    /// Its arm in `fn discriminator`.
    selection: TokenStream,
    /// The function that refuses a discriminator that selects another variant.
    check: Option<TokenStream>,
}

/// The values that select a variant.
enum Selected<'a> {
    By(&'a [Value]),
    Unless(Vec<&'a Value>),
}

impl Emitter<'_> {
    pub(super) fn union(self, id: Id, union: &Union) -> TokenStream {
        let arms = union.arms.iter().map(|arm| self.arm(id, union, arm));
        let implicit =
            union.has_implicit_default.then(|| self.open(id, union, None, default(union)));
        let variants: Vec<_> = arms.chain(implicit).collect();
        let declarations = variants.iter().map(|variant| &variant.declaration);
        let selections = variants.iter().map(|variant| &variant.selection);
        let checks = variants.iter().map(|variant| &variant.check);

        let (doc, name) = (self.doc(id), self.path(id, names::camel));
        let derives = self.derives(union.arms.iter().map(|arm| &arm.member.ty));
        let discriminator = self.ty(&union.discriminator);
        quote! {
            #doc #derives pub enum #name { #(#declarations,)* }

            impl #name {
                /// The value that selects this variant.
                pub fn discriminator(&self) -> #discriminator {
                    match self { #(#selections,)* }
                }

                #(#checks)*
            }
        }
    }

    fn arm(self, id: Id, union: &Union, arm: &Arm) -> Variant {
        let member = &arm.member;
        let label = match &arm.labels[..] {
            _ if arm.is_default => return self.open(id, union, Some(member), default(union)),
            [label] => self.value(label, &union.discriminator),
            labels => return self.open(id, union, Some(member), Selected::By(labels)),
        };
        let (head, name) = (head(member), ident(&names::camel(&member.name)));
        let (guard, ty) = (recursion_guard(member), self.ty(&member.ty));
        let selection = quote!(Self::#name(_) => #label);
        Variant { declaration: quote!(#head(#guard #ty)), selection, check: None }
    }

    /// A variant that several values select.
    fn open(self, id: Id, union: &Union, member: Option<&Member>, selected: Selected) -> Variant {
        let name = member.map_or(names::IMPLICIT_DEFAULT, |member| &member.name);
        let head = member.map_or_else(|| variant(name, docs::line("No member is selected.")), head);
        let value = member.map(|member| {
            let (guard, ty) = (recursion_guard(member), self.ty(&member.ty));
            quote! {
                /// The member.
                #guard value: #ty,
            }
        });

        let check = format_ident!("select_{}", names::snake(name));
        let check_path = format!("{}::{check}", self.path(id, names::camel));
        let (discriminator, variant) = (self.ty(&union.discriminator), ident(&names::camel(name)));
        let label = |label| self.value(label, &union.discriminator);
        let (negation, labels): (_, Vec<_>) = match selected {
            Selected::By(labels) => (quote!(!), labels.iter().map(label).collect()),
            Selected::Unless(labels) => (quote!(), labels.into_iter().map(label).collect()),
        };
        let [result, ok, err] = ["Result", "Ok", "Err"].map(|name| self.prelude(name));
        let (serde, from) = (serde(), self.generic("D"));
        let refusal = format!("this discriminator does not select `{name}`");
        Variant {
            declaration: quote! {
                #head {
                    /// A value that selects this variant. A receiver refuses any other.
                    #[serde(deserialize_with = #check_path)]
                    discriminator: #discriminator,
                    #value
                }
            },
            selection: quote!(Self::#variant { discriminator, .. } => *discriminator),
            check: Some(quote! {
                fn #check<'de, #from: #serde::Deserializer<'de>>(from: #from)
                    -> #result<#discriminator, #from::Error>
                {
                    let discriminator = #serde::Deserialize::deserialize(from)?;
                    if #negation [#(#labels),*].contains(&discriminator) {
                        return #err(#serde::de::Error::custom(#refusal));
                    }
                    #ok(discriminator)
                }
            }),
        }
    }
}

fn default(union: &Union) -> Selected<'_> {
    let others = union.arms.iter().filter(|arm| !arm.is_default);
    Selected::Unless(others.flat_map(|arm| &arm.labels).collect())
}

fn head(member: &Member) -> TokenStream {
    variant(&member.name, docs::part(&member.doc, &member.name))
}
