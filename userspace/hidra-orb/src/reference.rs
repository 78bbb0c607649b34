//! What all typed references can do.

use std::time::{Duration, Instant};

use crate::object::Patience;
use crate::subject::Subject;
use crate::{Interface, Object, Result};

/// A reference to an object of one interface. The IDL compiler implements this.
pub trait Reference: Clone + Send + Sync + 'static {
    /// The same reference, with methods that return futures.
    type Async: From<Self>;

    /// The interface.
    const INTERFACE: &'static Interface;

    /// The reference without its type. Its `to_string` is the reference's text.
    fn object(&self) -> &Object;

    /// Takes `object` to be of this interface. If it is not, its calls are refused.
    fn from_object_unchecked(object: Object) -> Self;

    /// The reference to no object. Its calls fail.
    fn nil() -> Self {
        Self::from_object_unchecked(Object::default())
    }

    /// Whether this is [`nil`](Self::nil).
    fn is_nil(&self) -> bool {
        self.object().subject() == Subject::Nil
    }

    /// The same object as another interface. This asks its owner, and fails with
    /// [`Mismatch`](crate::ErrorKind::Mismatch) if it is no such thing. Nil stays nil.
    fn narrow<R: Reference>(&self) -> Result<R> {
        let object = self.object();
        match object.subject() {
            Subject::Nil => Ok(R::nil()),
            subject => object.orb()?.acquire(subject, object.patience),
        }
    }

    /// A reference whose calls each give up after `timeout`.
    #[must_use]
    fn with_timeout(&self, timeout: Duration) -> Self {
        Self::from_object_unchecked(self.object().clone().with_patience(Patience::Timeout(timeout)))
    }

    /// A reference whose calls all give up at `deadline`.
    #[must_use]
    fn with_deadline(&self, deadline: Instant) -> Self {
        let patience = Patience::Deadline(deadline);
        Self::from_object_unchecked(self.object().clone().with_patience(patience))
    }

    /// A reference whose methods return futures, which work on any executor.
    fn to_async(&self) -> Self::Async {
        self.clone().into()
    }
}

impl Reference for Object {
    type Async = Self;

    const INTERFACE: &'static Interface = &Interface::OBJECT;

    fn object(&self) -> &Object {
        self
    }

    fn from_object_unchecked(object: Object) -> Self {
        object
    }
}
