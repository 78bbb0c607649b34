//! The object through which ORBs call each other. Its stubs and skeleton are written out, so that
//! this crate needs no IDL compiler. Its fingerprints and values are part of the wire format.

use hidra_orb_core::{ObjectId, Peer, Target};
use serde::de::DeserializeOwned;
use serde::Serialize;

use crate::call::{call, NoException};
use crate::object::Patience;
use crate::servant::{Request, Response, Serve};
use crate::{Call, Description, Error, ErrorKind, Interface, Object, Operation, Orb};
use crate::{Reference, Result};

const ACQUIRE: usize = 0;
const DESCRIBE: usize = 1;
const BIND: usize = 2;
const UNBIND: usize = 3;
const RESOLVE: usize = 4;
const NAMES: usize = 5;

const fn operation(name: &'static str, index: usize) -> Operation {
    Operation::new(name, "", index as u64).concurrent(&[0, 1, 2, 3, 4, 5])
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
    ],
);

/// A name, with the scoped name of its object's interface.
pub type Named = (String, String);

pub struct RootRef(Object);

impl RootRef {
    pub fn at(orb: &Orb, owner: Peer) -> Self {
        Self(Object::adopt(orb, Target { owner, object: ObjectId::ROOT }))
    }

    /// That of an object's owner, with the same patience.
    pub fn of(object: &Object) -> Result<Self> {
        let hold = object.hold()?;
        Ok(Self::at(&hold.orb, hold.target.owner).with_patience(object.patience))
    }

    pub fn with_patience(self, patience: Patience) -> Self {
        Self(self.0.with_patience(patience))
    }

    pub fn acquire<R: Reference>(&self, object: ObjectId) -> Result<R> {
        self.call(ACQUIRE, &(object, R::INTERFACE.id)).wait().map(R::from_object_unchecked)
    }

    pub fn describe(&self, object: ObjectId) -> Result<Description> {
        self.call(DESCRIBE, &object).wait()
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

    fn call<T: DeserializeOwned>(&self, operation: usize, arguments: &impl Serialize) -> Call<T> {
        call(&self.0, operation as u64, arguments)
    }
}

pub struct Root;

impl Serve for Root {
    fn serve(&self, request: &Request) -> Response {
        let (orb, runtime) = (&request.orb, request.orb.runtime());
        match request.operation {
            ACQUIRE => answer(request, |(object, id): (_, String)| acquire(orb, object, &id)),
            DESCRIBE => answer(request, |object| runtime.interface(object).map(Description::from)),
            BIND => answer(request, |(name, object): (String, _)| runtime.claim(&name, object)),
            UNBIND => answer(request, |name: String| runtime.disclaim(&name)),
            RESOLVE => answer(request, |(name, id): (String, String)| {
                acquire(orb, runtime.bound(&name)?, &id)
            }),
            NAMES => answer(request, |()| Ok(runtime.names())),
            _ => request.refuse(),
        }
    }
}

fn answer<A: DeserializeOwned, T: Serialize>(
    request: &Request,
    method: impl FnOnce(A) -> Result<T>,
) -> Response {
    request.answer_plainly(|arguments| method(arguments).map(Ok::<T, NoException>))
}

/// A new reference to one of this ORB's objects, if it is of the interface with this `id`.
fn acquire(orb: &Orb, object: ObjectId, id: &str) -> Result<Object> {
    let interface = orb.runtime().interface(object)?;
    if !interface.is_a(id) {
        let message = format!("the object is a {} ({}), not a {id}", interface.name, interface.id);
        return Err(Error::refused(ErrorKind::Mismatch, message));
    }
    orb.runtime().acquire(object).map(|target| Object::adopt(orb, target))
}
