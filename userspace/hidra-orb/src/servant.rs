//! A call, as the object sees it.

use std::ops::{Deref, DerefMut};

use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::call::Failure;
use crate::marshal::{Format, Values};
use crate::{Completion, Error, ErrorKind, Orb, Reference, Result};

/// Joins a type of reference to the servants that implement its interface. The IDL compiler
/// implements this.
pub trait Skeleton<S>: Reference {
    /// Runs the method that `request` asks for.
    fn dispatch(servant: &Servant<S>, request: &Request) -> Response;
}

/// A servant, as its skeleton reaches it. No two conflicting calls run at once, so neither method
/// ever waits.
pub struct Servant<S>(RwLock<S>);

impl<S> Servant<S> {
    pub(crate) fn new(servant: S) -> Self {
        Self(RwLock::new(servant))
    }

    /// For an operation that conflicts with all.
    pub fn exclusive(&self) -> impl DerefMut<Target = S> + '_ {
        self.0.write()
    }

    /// For any other.
    pub fn shared(&self) -> impl Deref<Target = S> + '_ {
        self.0.read()
    }
}

/// The arguments of an operation that has none.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoArguments {}

/// A call for a skeleton to run.
pub struct Request {
    /// A replica has none.
    pub(crate) orb: Option<Orb>,
    pub(crate) operation: usize,
    pub(crate) format: Format,
    pub(crate) arguments: Values,
}

/// Its outcome.
pub struct Response(pub(crate) Result<Values>);

impl Request {
    /// The operation's index in its interface.
    pub fn operation(&self) -> usize {
        self.operation
    }

    /// Reads the arguments, and writes what `method` makes of them.
    pub fn answer<A: DeserializeOwned, T: Serialize, E: Failure>(
        &self,
        method: impl FnOnce(A) -> Result<T, E>,
    ) -> Response {
        self.answer_plainly(|arguments| match method(arguments) {
            Ok(value) => Ok(Ok(value)),
            // A nested call's `DidNotRun` would be a lie about this one.
            Err(error) => error.into_raised().map(Err).map_err(|error| match error.kind() {
                ErrorKind::Failed => Error::failed(error.message()),
                _ => Error::failed(format!("the servant failed: {}", error.message())),
            }),
        })
    }

    /// Refuses an operation that the skeleton does not know.
    pub fn refuse(&self) -> Response {
        Response(Err(Error::refused(ErrorKind::Mismatch, "the skeleton lacks this operation")))
    }

    /// Like [`Self::answer`], and passes a system error on as it is.
    pub(crate) fn answer_plainly<A: DeserializeOwned, T: Serialize, X: Serialize>(
        &self,
        method: impl FnOnce(A) -> Result<Result<T, X>>,
    ) -> Response {
        let arguments = self.arguments.read(self.orb.as_ref(), self.format).map_err(|cause| {
            Error::refused(ErrorKind::BadValue, format!("cannot read the arguments: {cause}"))
        });
        Response(arguments.and_then(method).and_then(|outcome| {
            Values::write(self.orb.as_ref(), self.format, &outcome).map_err(|cause| {
                let message = format!("cannot write the result: {cause}");
                Error::new(ErrorKind::BadValue, Completion::Ran, message)
            })
        }))
    }
}

/// An object of any type, as the runtime sees it.
pub trait Serve: Send + Sync {
    fn serve(&self, request: &Request) -> Response;

    fn handle_unreferenced(&self) {}
}

type Notification<S> = Box<dyn FnOnce(&mut S) + Send>;

pub struct Exported<S> {
    servant: Servant<S>,
    dispatch: fn(&Servant<S>, &Request) -> Response,
    unreferenced: Mutex<Option<Notification<S>>>,
}

impl<S> Exported<S> {
    pub fn new<R: Skeleton<S>>(servant: S, unreferenced: Notification<S>) -> Self {
        let (servant, unreferenced) = (Servant::new(servant), Some(unreferenced).into());
        Self { servant, dispatch: R::dispatch, unreferenced }
    }
}

impl<S: Send + Sync> Serve for Exported<S> {
    fn serve(&self, request: &Request) -> Response {
        (self.dispatch)(&self.servant, request)
    }

    fn handle_unreferenced(&self) {
        if let Some(notify) = self.unreferenced.lock().take() {
            notify(&mut self.servant.exclusive());
        }
    }
}
