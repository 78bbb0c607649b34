//! Calls by programs that were not built with the object's IDL. The server reads and writes the
//! JSON, with the types that it has anyway, so no interface repository is needed.

use hidra_orb_core::Selector;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::call::read_result;
use crate::marshal::Format;
use crate::{Call, CallError, Interface, Object, Orb, Result};

/// An object's interface.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Description {
    /// Its scoped name.
    pub name: String,
    /// Its repository id.
    pub id: String,
    /// Those of its bases.
    pub bases: Vec<String>,
    /// Its operations.
    pub operations: Vec<OperationDescription>,
}

/// One operation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OperationDescription {
    /// Its name. An attribute has `_get_NAME` and `_set_NAME`.
    pub name: String,
    /// Its declaration.
    pub signature: String,
    /// Whether it has no reply.
    pub oneway: bool,
}

impl From<&Interface> for Description {
    fn from(interface: &Interface) -> Self {
        let operations = interface.operations.iter().map(|it| OperationDescription {
            name: it.name.into(),
            signature: it.signature.into(),
            oneway: it.is_oneway,
        });
        Self {
            name: interface.name.into(),
            id: interface.id.into(),
            bases: interface.bases.iter().map(|&id| id.into()).collect(),
            operations: operations.collect(),
        }
    }
}

impl Object {
    /// Asks the object's owner for its interface.
    pub fn describe(&self) -> Result<Description> {
        let subject = self.subject();
        self.orb()?.ask_about(&subject, self.patience, |owner| owner.describe(&subject))
    }

    /// Calls an operation by name. `arguments` is an object with the names of the `in` and `inout`
    /// parameters, or an array of their values. Even a one-way operation is waited for, so that a
    /// mistake shows. References are text, which keeps no object alive.
    pub fn call_json(&self, operation: &str, arguments: &Value) -> Call<Value, CallError<Value>> {
        let read = |orb: Option<&Orb>, result| read_result(orb, Format::Json, &result);
        Call::start(self, Selector::Name(operation.into()), false, arguments, read)
    }
}
