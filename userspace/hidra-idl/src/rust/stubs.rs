//! The client's side of an interface: typed references, with blocking and asynchronous stubs.

use proc_macro2::{Literal, TokenStream};
use quote::{quote, ToTokens};

use super::derives::{serde, serde_options};
use super::names::{self, ident};
use super::types::literal;
use super::{docs, Emitter};
use crate::model::{Id, OperationId};
use crate::signature;
use crate::table::Row;

/// serde has no longer ones. Tuples within a tuple are encoded the same.
const LONGEST_TUPLE: usize = 16;

#[derive(Clone, Copy)]
enum Style {
    Blocking,
    Asynchronous,
}

impl<'a> Emitter<'a> {
    /// Serves also for an interface that is only declared, which has no operations.
    pub(super) fn references(self, id: Id) -> TokenStream {
        let reference = self.path(id, names::reference);
        let asynchronous = self.path(id, names::asynchronous);
        let name = self.model.scoped_name(id);
        let doc = docs::line(&format!("A reference to an object of `{name}`, whose calls block."));
        let async_doc = docs::line(&format!("Like [`{reference}`], but its calls are futures."));
        let (serde, options) = (serde(), serde_options(quote!(transparent)));
        let stubs = self.stubs(id, &reference, Style::Blocking);
        let async_stubs = self.stubs(id, &asynchronous, Style::Asynchronous);
        let (description, from) = (self.description(id), self.prelude("From"));
        let bases = self.model.ancestors(id).iter().map(|&base| self.path(base, names::reference));
        quote! {
            #doc
            #[derive(Clone, Debug, PartialEq, Eq, Hash)]
            #[derive(#serde::Serialize, #serde::Deserialize)]
            #options
            pub struct #reference(::hidra_orb::Object);
            #stubs

            #async_doc
            #[derive(Clone, Debug)]
            pub struct #asynchronous(::hidra_orb::Object);
            #async_stubs

            impl ::hidra_orb::Reference for #reference {
                type Async = #asynchronous;
                const INTERFACE: &'static ::hidra_orb::Interface = &#description;
                fn object(&self) -> &::hidra_orb::Object { &self.0 }
                fn from_object_unchecked(object: ::hidra_orb::Object) -> Self { Self(object) }
            }

            impl #from<#reference> for ::hidra_orb::Object {
                fn from(reference: #reference) -> Self { reference.0 }
            }

            impl #from<#reference> for #asynchronous {
                fn from(reference: #reference) -> Self { Self(reference.0) }
            }

            #(impl #from<#reference> for #bases {
                fn from(reference: #reference) -> Self {
                    ::hidra_orb::Reference::from_object_unchecked(reference.0)
                }
            })*
        }
    }

    fn rows(self, id: Id) -> impl Iterator<Item = (OperationId, &'a Row)> {
        let operations = self.model.interface(id).into_iter().flat_map(|it| &it.operations);
        operations.copied().zip(self.facts.tables.get(&id).into_iter().flat_map(|it| &it.rows))
    }

    fn description(self, id: Id) -> TokenStream {
        let (repository_id, name) = (self.model.repository_id(id), self.model.scoped_name(id));
        let bases = self.model.ancestors(id).iter().map(|&base| self.model.repository_id(base));
        let operations = self.rows(id).map(|(id, row)| {
            let (name, fingerprint) = (&row.name, hexadecimal(row.fingerprint));
            let declaration = signature::operation(self.model, &self.model[id]);
            let local = row.is_local.then(|| quote!(.local()));
            let oneway = self.model[id].is_oneway.then(|| quote!(.oneway()));
            let others = row.concurrent.iter().copied().map(Literal::u16_unsuffixed);
            let concurrent = (others.len() > 0).then(|| quote!(.concurrent(&[#(#others),*])));
            quote!(::hidra_orb::Operation::new(#name, #declaration, #fingerprint) #local #oneway #concurrent)
        });
        quote!(::hidra_orb::Interface::new(#repository_id, #name, &[#(#bases),*], &[#(#operations),*]))
    }

    fn stubs(self, id: Id, owner: &TokenStream, style: Style) -> Option<TokenStream> {
        let stubs: Vec<_> = self.rows(id).map(|(it, row)| self.stub(id, it, row, style)).collect();
        (!stubs.is_empty()).then(|| quote!(impl #owner { #(#stubs)* }))
    }

    fn stub(self, interface: Id, id: OperationId, row: &Row, style: Style) -> TokenStream {
        let operation = &self.model[id];
        let doc = match operation.interface == interface {
            true => self.method_doc(id),
            false => {
                let base = self.model.scoped_name(operation.interface);
                docs::line(&format!("`{}`, inherited from `{base}`.", operation.name))
            }
        };
        let inputs: Vec<_> = operation.inputs().map(|it| ident(&names::snake(&it.name))).collect();
        let types = operation.inputs().map(|input| self.borrowed(&input.ty));
        let arguments = tuple(inputs.iter().map(ToTokens::to_token_stream).collect());
        let function = if operation.is_oneway { quote!(send) } else { quote!(call) };
        let (wrapper, wait) = match style {
            Style::Blocking => (self.prelude("Result"), quote!(.wait())),
            Style::Asynchronous => (quote!(::hidra_orb::Call), quote!()),
        };
        let (name, outcomes) = (ident(&names::method(operation)), self.outcomes(operation));
        let fingerprint = hexadecimal(row.fingerprint);
        quote! {
            #doc pub fn #name(&self #(, #inputs: #types)*) -> #wrapper<#outcomes> {
                ::hidra_orb::support::#function(&self.0, #fingerprint, &#arguments) #wait
            }
        }
    }
}

fn tuple(elements: Vec<TokenStream>) -> TokenStream {
    if elements.len() <= LONGEST_TUPLE {
        return quote!((#(#elements,)*));
    }
    tuple(elements.chunks(LONGEST_TUPLE).map(|chunk| tuple(chunk.to_vec())).collect())
}

fn hexadecimal(number: u64) -> TokenStream {
    let groups = [48, 32, 16, 0].map(|shift| format!("{:04x}", (number >> shift) as u16));
    literal(&format!("0x{}", groups.join("_")))
}
