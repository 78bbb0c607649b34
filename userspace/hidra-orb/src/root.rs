//! The object through which ORBs call each other. Its stubs and skeleton are written out, so that
//! this crate needs no IDL compiler. Its fingerprints and values are part of the wire format.

use hidra_orb_core::replication::{Details, Index, Status};
use hidra_orb_core::{ObjectId, Peer, Target};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::call::{call, NoException};
use crate::naming::not_bound;
use crate::object::Patience;
use crate::servant::{Request, Response, Serve};
use crate::subject::Subject;
use crate::{Call, Description, Error, ErrorKind, Interface, Object, Operation, Orb};
use crate::{Reference, Result};

const ACQUIRE: usize = 0;
const DESCRIBE: usize = 1;
const BIND: usize = 2;
const UNBIND: usize = 3;
const RESOLVE: usize = 4;
const NAMES: usize = 5;
const AUDIT: usize = 6;
const DIGEST: usize = 7;
const SAVE: usize = 8;
const REPORTS: usize = 9;
const SAVE_WHOLE: usize = 10;
const DROP_REPLICAS: usize = 11;

const fn operation(name: &'static str, index: usize) -> Operation {
    Operation::new(name, "", index as u64).concurrent(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11])
}

pub const INTERFACE: Interface = Interface::new(
    "IDL:hidra/Orb:1.0",
    "Orb",
    &[],
    &[
        operation("acquire", ACQUIRE),
        operation("describe", DESCRIBE),
        operation("bind", BIND),
        operation("unbind", UNBIND),
        operation("resolve", RESOLVE),
        operation("names", NAMES),
        operation("audit", AUDIT),
        operation("digest", DIGEST),
        operation("save", SAVE),
        operation("reports", REPORTS),
        operation("save_whole", SAVE_WHOLE),
        operation("drop_replicas", DROP_REPLICAS),
    ],
);

/// A name that an ORB serves.
#[derive(Serialize, Deserialize)]
pub struct Named {
    pub name: String,
    /// The scoped name of its object's interface.
    pub interface: String,
    pub replica: Option<Status>,
}

pub struct RootRef(Object);

impl RootRef {
    pub fn at(orb: &Orb, owner: Peer) -> Self {
        Self(Object::adopt(orb, Target { owner, object: ObjectId::ROOT }))
    }

    pub fn with_patience(self, patience: Patience) -> Self {
        Self(self.0.with_patience(patience))
    }

    pub fn acquire<R: Reference>(&self, subject: &Subject) -> Result<R> {
        self.call(ACQUIRE, &(subject, R::INTERFACE.id)).wait().map(R::from_object_unchecked)
    }

    pub fn describe(&self, subject: &Subject) -> Result<Description> {
        self.call(DESCRIBE, subject).wait()
    }

    pub fn bind(&self, name: &str, object: ObjectId) -> Result<()> {
        self.call(BIND, &(name, object)).wait()
    }

    pub fn unbind(&self, name: &str) -> Result<()> {
        self.call(UNBIND, &name).wait()
    }

    pub fn resolve<R: Reference>(&self, name: &str) -> Result<R> {
        self.call(RESOLVE, &(name, R::INTERFACE.id)).wait().map(R::from_object_unchecked)
    }

    pub fn names(&self) -> Call<Vec<Named>> {
        self.call(NAMES, &())
    }

    /// The same, each with the details of its replica.
    pub fn reports(&self) -> Call<Vec<(Named, Option<Details>)>> {
        self.call(REPORTS, &())
    }

    pub fn audit(&self, name: &str) -> Result<(Index, Vec<Peer>)> {
        self.call(AUDIT, &name).wait()
    }

    pub fn digest(&self, name: &str, index: Index) -> Result<u64> {
        self.call(DIGEST, &(name, index)).wait()
    }

    pub fn save(&self, name: &str, whole: bool) -> Result<Object> {
        self.call(if whole { SAVE_WHOLE } else { SAVE }, &name).wait()
    }

    pub fn drop_replicas(&self, name: &str, nodes: &[u32]) -> Result<()> {
        self.call(DROP_REPLICAS, &(name, nodes)).wait()
    }

    fn call<T: DeserializeOwned>(&self, operation: usize, arguments: &impl Serialize) -> Call<T> {
        call(&self.0, operation as u64, arguments)
    }
}

pub struct Root;

impl Serve for Root {
    fn serve(&self, request: &Request) -> Response {
        let Some(orb) = &request.orb else { return request.refuse() };
        let runtime = orb.runtime();
        match request.operation {
            ACQUIRE => answer(request, |(subject, id): (_, String)| acquire(orb, subject, &id)),
            DESCRIBE => answer(request, |it| runtime.interface(&it).map(Description::from)),
            BIND => answer(request, |(name, object): (String, _)| runtime.claim(&name, object)),
            UNBIND => answer(request, |name: String| runtime.disclaim(&name)),
            RESOLVE => answer(request, |(name, id): (String, String)| {
                // It may have been unbound in between.
                acquire(orb, runtime.bound(&name)?, &id).map_err(|error| match error.kind() {
                    ErrorKind::NoSuchObject => not_bound(&name),
                    _ => error,
                })
            }),
            NAMES => answer(request, |()| Ok(runtime.names())),
            AUDIT => answer(request, |name: String| runtime.audit(&name)),
            DIGEST => answer(request, |(name, index): (String, _)| runtime.digest(&name, index)),
            SAVE => answer(request, |name: String| orb.offer_snapshot(&name, false)),
            REPORTS => answer(request, |()| {
                Ok(Vec::from_iter(runtime.names().into_iter().map(with_details)))
            }),
            SAVE_WHOLE => answer(request, |name: String| orb.offer_snapshot(&name, true)),
            DROP_REPLICAS => answer(request, |(name, nodes): (String, Vec<u32>)| {
                runtime.drop_replicas(&name, &nodes)
            }),
            _ => request.refuse(),
        }
    }
}

fn with_details(named: Named) -> (Named, Option<Details>) {
    let details = named.replica.as_ref().map(|status| status.details.clone());
    (named, details)
}

fn answer<A: DeserializeOwned, T: Serialize>(
    request: &Request,
    method: impl FnOnce(A) -> Result<T>,
) -> Response {
    request.answer_plainly(|arguments| method(arguments).map(Ok::<T, NoException>))
}

/// A new reference to one of this ORB's objects, if it is of the interface with this `id`.
fn acquire(orb: &Orb, subject: Subject, id: &str) -> Result<Object> {
    let interface = orb.runtime().interface(&subject)?;
    if !interface.is_a(id) {
        let message = format!("the object is a {} ({}), not a {id}", interface.name, interface.id);
        return Err(Error::refused(ErrorKind::Mismatch, message));
    }
    match subject {
        Subject::Nil => Ok(Object::default()),
        Subject::Plain(it) => orb.runtime().acquire(it.object).map(|it| Object::adopt(orb, it)),
        Subject::Replicated(identity) => Ok(Object::replicated(Some(orb), identity)),
    }
}
