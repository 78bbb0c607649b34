//! A call, as its caller sees it.

use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll};

use hidra_orb_core::Selector;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::marshal::{Format, Values};
use crate::replica::nested_call;
use crate::runtime::{Answer, OpenCall};
use crate::{Completion, Error, ErrorKind, Object, Orb, Result};

/// How a call to an operation with a `raises` clause can fail.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError<E> {
    /// The operation ran, and raised one of its exceptions.
    #[error(transparent)]
    Raised(E),
    /// Anything else.
    #[error(transparent)]
    System(#[from] Error),
}

/// The error type of a generated method: [`Error`], or a [`CallError`].
pub trait Failure: From<Error> {
    /// Its exceptions.
    type Raised: Serialize + DeserializeOwned;

    /// The error for an exception.
    fn raise(exception: Self::Raised) -> Self;

    /// The exception, or else the system error.
    fn into_raised(self) -> Result<Self::Raised>;
}

/// The exceptions of an operation that has none.
#[derive(Serialize, Deserialize)]
pub enum NoException {}

impl Failure for Error {
    type Raised = NoException;

    fn raise(exception: NoException) -> Self {
        match exception {}
    }

    fn into_raised(self) -> Result<NoException> {
        Err(self)
    }
}

impl<E: Serialize + DeserializeOwned> Failure for CallError<E> {
    type Raised = E;

    fn raise(exception: E) -> Self {
        Self::Raised(exception)
    }

    fn into_raised(self) -> Result<E> {
        match self {
            Self::Raised(exception) => Ok(exception),
            Self::System(error) => Err(error),
        }
    }
}

/// A call that is under way. Await it, or [`wait`](Self::wait) for it. Dropping it cancels nothing.
#[must_use = "the call's outcome is lost unless it is awaited"]
pub struct Call<T, E = Error> {
    /// A call that could not start has only its error.
    progress: Result<(Option<OpenCall>, oneshot::Receiver<Answer>)>,
    read: fn(Option<&Orb>, Values) -> Result<T, E>,
}

impl<T, E: From<Error>> Call<T, E> {
    pub(crate) fn start(
        object: &Object,
        selector: Selector,
        is_oneway: bool,
        arguments: &impl Serialize,
        read: fn(Option<&Orb>, Values) -> Result<T, E>,
    ) -> Self {
        let format = if let Selector::Name(_) = selector { Format::Json } else { Format::Postcard };
        let counter = object.target().and_then(|_| object.orb().ok());
        let arguments = Values::write(counter, format, arguments).map_err(|cause| {
            Error::refused(ErrorKind::BadValue, format!("cannot write the arguments: {cause}"))
        });
        let progress = arguments.and_then(|mut arguments| {
            if let Some(outcome) = nested_call(object, &selector, &arguments.bytes) {
                let (known, answer) = oneshot::channel();
                let _ = known.send(outcome.map(|it| Values { bytes: it.into(), objects: vec![] }));
                return Ok((None, answer));
            }
            let (call, answer) =
                object.orb()?.call(object, selector, is_oneway, arguments.take_payload())?;
            Ok((Some(call), answer))
        });
        Self { progress, read }
    }

    /// Blocks until the call is over.
    pub fn wait(self) -> Result<T, E> {
        let (call, answer) = self.progress?;
        let orb = call.as_ref().map(|call| &call.0);
        let answer = answer.try_recv().ok().or_else(|| match orb?.runtime().become_reader() {
            Some(reader) => reader.block_on(answer, None)?.ok(),
            None => pollster::block_on(answer).ok(),
        });
        (self.read)(orb, answer.ok_or_else(unanswered)??)
    }
}

impl<T, E: From<Error>> Future for Call<T, E> {
    type Output = Result<T, E>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let read = self.read;
        let (call, answer) = self.progress.as_mut().map_err(|error| error.clone())?;
        let orb = call.as_ref().map(|call| &call.0);
        let Poll::Ready(answer) = Pin::new(answer).poll(context) else {
            orb.iter().for_each(|orb| orb.runtime().release_calls());
            return Poll::Pending;
        };
        Poll::Ready(read(orb, answer.map_err(|_| unanswered())??))
    }
}

/// The ORB answers every call, so this is only seen by polling a finished one.
fn unanswered() -> Error {
    Error::new(ErrorKind::Closed, Completion::MayHaveRun, "the call's outcome was already taken")
}

pub fn read_result<T: DeserializeOwned, E: Failure>(
    orb: Option<&Orb>,
    format: Format,
    result: &Values,
) -> Result<T, E> {
    let outcome: Result<T, E::Raised> = result.read(orb, format).map_err(|cause| {
        Error::new(ErrorKind::BadValue, Completion::Ran, format!("cannot read the result: {cause}"))
    })?;
    outcome.map_err(E::raise)
}

/// Calls the operation with this fingerprint.
pub fn call<T: DeserializeOwned, E: Failure>(
    object: &Object,
    fingerprint: u64,
    arguments: &impl Serialize,
) -> Call<T, E> {
    let read = |orb: Option<&Orb>, result| read_result(orb, Format::Postcard, &result);
    Call::start(object, Selector::Fingerprint(fingerprint), false, arguments, read)
}

/// Calls a one-way operation. The call is over once the node has taken the message.
pub fn send(object: &Object, fingerprint: u64, arguments: &impl Serialize) -> Call<(), Error> {
    Call::start(object, Selector::Fingerprint(fingerprint), true, arguments, |_, _| Ok(()))
}
