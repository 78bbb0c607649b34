//! Replicating a small servant as it is: a write runs on a copy, and the copy is the update.

use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde::Serialize;

use super::machine::{decode, encode, Capture, Machine, NO_STATE};
use crate::servant::{Request, Response, Servant};
use crate::{Interface, Skeleton};

pub struct Whole<S> {
    interface: &'static Interface,
    dispatch: fn(&Servant<S>, &Request) -> Response,
    servant: RwLock<Option<Servant<S>>>,
}

impl<S> Whole<S> {
    pub fn new<R: Skeleton<S>>(state: Option<S>) -> Self {
        let servant = RwLock::new(state.map(Servant::new));
        Self { interface: R::INTERFACE, dispatch: R::dispatch, servant }
    }
}

impl<S: Clone + Serialize + DeserializeOwned + Send + Sync + 'static> Machine for Whole<S> {
    fn kind(&self) -> (&'static Interface, u32, u32) {
        (self.interface, 0, 0)
    }

    fn execute(&self, request: &Request, _: u32) -> Result<(Response, Option<Vec<u8>>), String> {
        let servant = self.servant.read();
        let servant = servant.as_ref().ok_or(NO_STATE)?;
        if self.interface.operations[request.operation].is_local {
            return Ok(((self.dispatch)(servant, request), None));
        }
        let copy = Servant::new(S::clone(&servant.shared()));
        let response = (self.dispatch)(&copy, request);
        let update = encode(&*copy.shared(), Vec::new())?;
        Ok((response, Some(update)))
    }

    fn apply(&self, format: u32, update: &[u8]) -> Result<(), String> {
        self.restore(format, update)
    }

    fn capture(&self) -> Result<Capture, String> {
        let state = S::clone(&self.servant.read().as_ref().ok_or(NO_STATE)?.shared());
        Ok(Box::new(move |chunks| chunks.encode(&state)))
    }

    fn restore(&self, _: u32, snapshot: &[u8]) -> Result<(), String> {
        *self.servant.write() = Some(Servant::new(decode(snapshot)?));
        Ok(())
    }
}
