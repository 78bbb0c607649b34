//! The types that carry an operation's arguments, outputs and exceptions.

use proc_macro2::TokenStream;
use quote::{quote, ToTokens};

use super::data::{error, variant};
use super::derives::{serde, serde_options};
use super::names::{self, ident};
use super::{docs, Emitter};
use crate::model::{Operation, Parameter, Type};

impl Emitter<'_> {
    pub(super) fn messages(self, operation: &Operation) -> TokenStream {
        let arguments = names::arguments(operation).map(|name| self.arguments(operation, &name));
        let reply = names::reply(operation).map(|name| self.reply(operation, &name));
        let exceptions = names::error(operation).map(|name| self.exceptions(operation, &name));
        quote!(#arguments #reply #exceptions)
    }

    /// What an operation gives when it succeeds, and when it fails.
    pub(super) fn outcomes(self, operation: &Operation) -> TokenStream {
        let path = |name: String| self.path_within(operation.interface, &name);
        let only = operation.result.iter().chain(operation.outputs().map(|it| &it.ty)).next();
        let success = names::reply(operation).map(path).or(only.map(|ty| self.ty(ty)));
        let success = success.unwrap_or(quote!(()));
        match names::error(operation).map(path) {
            Some(raised) => quote!(#success, ::hidra_orb::CallError<#raised>),
            None => quote!(#success, ::hidra_orb::Error),
        }
    }

    fn parameter(self, parameter: &Parameter) -> TokenStream {
        self.field(&parameter.name, &parameter.doc, &parameter.ty)
    }

    fn arguments(self, operation: &Operation, name: &str) -> TokenStream {
        let doc =
            docs::line(&format!("What a servant receives for `{}`.", names::method(operation)));
        let (serde, options) = (serde(), serde_options(quote!(deny_unknown_fields)));
        let (name, fields) = (ident(name), operation.inputs().map(|input| self.parameter(input)));
        quote! {
            #doc #[derive(Debug, #serde::Deserialize)] #options
            pub struct #name { #(#fields,)* }
        }
    }

    fn reply(self, operation: &Operation, name: &str) -> TokenStream {
        let doc = docs::line(&format!("What `{}` gives back.", names::method(operation)));
        let derives =
            self.derives(operation.result.iter().chain(operation.outputs().map(|it| &it.ty)));
        let result =
            |ty| self.field(names::result(operation), &Some("The return value.".into()), ty);
        let outputs = operation.outputs().map(|output| self.parameter(output));
        let (name, fields) = (ident(name), operation.result.iter().map(result).chain(outputs));
        quote!(#doc #derives pub struct #name { #(#fields,)* })
    }

    fn exceptions(self, operation: &Operation, name: &str) -> TokenStream {
        let doc = docs::line(&format!("What `{}` can raise.", names::method(operation)));
        let raised: Vec<_> = operation.raises.iter().copied().map(Type::Named).collect();
        let (derives, name, from) = (self.derives(&raised), ident(name), self.prelude("From"));
        let types: Vec<_> = raised.iter().map(|exception| self.ty(exception)).collect();

        let spellings = names::exceptions(self.model, operation);
        let variants: Vec<_> = spellings.iter().map(|it| ident(&names::camel(it))).collect();
        let heads =
            spellings.iter().map(|it| variant(it, docs::line(&format!("It raised `{it}`."))));
        let display =
            quote!(match self { #(Self::#variants(it) => ::std::fmt::Display::fmt(it, f),)* });
        let error = error(name.to_token_stream(), display);
        quote! {
            #doc #derives pub enum #name { #(#heads(#types),)* }

            #error

            #(
                impl #from<#types> for #name {
                    fn from(exception: #types) -> Self { Self::#variants(exception) }
                }

                impl #from<#types> for ::hidra_orb::CallError<#name> {
                    fn from(exception: #types) -> Self { Self::Raised(#name::#variants(exception)) }
                }
            )*
        }
    }
}
