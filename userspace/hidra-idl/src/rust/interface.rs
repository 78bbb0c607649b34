//! The server's side of an interface: the trait that a servant implements, and the skeleton.

use proc_macro2::{Literal, TokenStream};
use quote::quote;

use super::names::{self, ident};
use super::{docs, Emitter};
use crate::model::{Id, Interface, OperationId};
use crate::signature;

impl Emitter<'_> {
    pub(super) fn interface(self, id: Id, interface: &Interface) -> TokenStream {
        [self.servant(id, interface), self.references(id), self.skeleton(id, interface)]
            .into_iter()
            .collect()
    }

    /// A method's comment, and its declaration in IDL.
    pub(super) fn method_doc(self, id: OperationId) -> TokenStream {
        let operation = &self.model[id];
        docs::and(&operation.doc, &format!("`{}`", signature::operation(self.model, operation)))
    }

    fn servant(self, id: Id, interface: &Interface) -> TokenStream {
        let (name, idl) = (self.path(id, names::camel), &self.model[id]);
        let role =
            format!("A servant implements this. Callers use [`{}`].", names::reference(&idl.name));
        let doc = docs::and(&idl.doc, &role);
        let bounds = match &interface.bases[..] {
            [] => vec![self.prelude("Send"), self.prelude("Sync"), quote!('static)],
            bases => bases.iter().map(|&base| self.path(base, names::camel)).collect(),
        };
        let methods = self.model.own_operations(id).map(|operation| self.method(operation));
        quote!(#doc pub trait #name: #(#bounds)+* { #(#methods)* })
    }

    fn method(self, id: OperationId) -> TokenStream {
        let operation = &self.model[id];
        let (doc, name) = (self.method_doc(id), ident(&names::method(operation)));
        let receiver =
            if self.facts.shared.contains(&id) { quote!(&self) } else { quote!(&mut self) };
        let inputs = operation.inputs().map(|input| ident(&names::snake(&input.name)));
        let types = operation.inputs().map(|input| self.ty(&input.ty));
        let (result, outcomes) = (self.prelude("Result"), self.outcomes(operation));
        quote!(#doc fn #name(#receiver #(, #inputs: #types)*) -> #result<#outcomes>;)
    }

    fn skeleton(self, id: Id, interface: &Interface) -> TokenStream {
        let (name, reference) = (self.path(id, names::camel), self.path(id, names::reference));
        let indexes = (0..).map(Literal::usize_unsuffixed);
        let answers = interface.operations.iter().map(|&operation| self.answer(operation));
        let (servant, body) = match interface.operations[..] {
            [] => (quote!(_), quote!(request.refuse())),
            _ => (
                quote!(servant),
                quote!(match request.operation() { #(#indexes => #answers,)* _ => request.refuse() }),
            ),
        };
        let (support, generic) = (quote!(::hidra_orb::support), self.generic("S"));
        quote! {
            impl<#generic: #name> ::hidra_orb::Skeleton<#generic> for #reference {
                fn dispatch(#servant: &#support::Servant<#generic>, request: &#support::Request)
                    -> #support::Response { #body }
            }
        }
    }

    fn answer(self, id: OperationId) -> TokenStream {
        let operation = &self.model[id];
        let arguments =
            names::arguments(operation).map(|it| self.path_within(operation.interface, &it));
        let pattern = match arguments {
            Some(arguments) => quote!(it: #arguments),
            None => quote!(_: ::hidra_orb::support::NoArguments),
        };
        let servant = match self.facts.shared.contains(&id) {
            true => quote!(&*servant.shared()),
            false => quote!(&mut *servant.exclusive()),
        };
        let owner = self.path(operation.interface, names::camel);
        let method = ident(&names::method(operation));
        let inputs = operation.inputs().map(|input| ident(&names::snake(&input.name)));
        quote!(request.answer(|#pattern| #owner::#method(#servant #(, it.#inputs)*)))
    }
}
