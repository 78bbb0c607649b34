//! A program's hold on its port.

use super::platform::{Driver, Platform, PortOwner};
use crate::errno::Errno;
use crate::time::Instant;
use crate::transport::{Caller, PortState, Shared, Transport};
use crate::uapi;

/// An open port. Its descriptor must [`release`](Self::release) it.
pub struct Port<P: Platform> {
    pub(super) number: u32,
    owner: P::PortOwner,
}

impl<P: Platform> Port<P> {
    /// Answers `PortOpen`.
    pub fn open(
        node: &P,
        request: &mut uapi::PortOpen,
        caller: Caller,
        owner: P::PortOwner,
    ) -> Result<Self, Errno> {
        node.driver().transport(|it, now| it.open(now, request, caller, owner.clone()))?;
        Ok(Self { number: request.address.port, owner })
    }

    /// Its own number.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The way to its owner.
    pub fn owner(&self) -> &P::PortOwner {
        &self.owner
    }

    /// What `poll` reports.
    pub fn state(&self, node: &P) -> Option<PortState> {
        node.data_path().transport.state(self.number)
    }

    /// Brings the state that its owner keeps up to date.
    pub fn refresh(&self, node: &P) {
        self.on(node).with(|_, _| ());
    }

    /// Reports that its descriptor was closed.
    pub fn release(&self, node: &P) {
        node.driver().transport(|it, _| {
            // A mapping of its page may outlast the descriptor.
            self.owner.publish(0);
            it.release(self.number);
        });
    }

    pub(super) fn check_in(&self, node: &P, request: &uapi::PortCheckIn) -> Result<(), Errno> {
        self.on(node).with(|it, now| {
            let due = it.check_in(now, self.number, request)?;
            // Under the lock, so that it cannot overwrite a fencing.
            node.driver().publish_port(&self.owner, due);
            Ok(())
        })
    }

    pub(super) fn on<'a>(&'a self, node: &'a P) -> Access<'a, P> {
        Access { driver: node.driver(), port: self }
    }
}

/// The transport, as one port's requests use it.
pub(super) struct Access<'a, P: Platform> {
    driver: Driver<'a, P>,
    port: &'a Port<P>,
}

impl<'a, P: Platform> Access<'a, P> {
    fn leave(&self, path: P::DataPathGuard<'a>, now: Instant) {
        // What an owner does itself causes no wake-up.
        if P::PortOwner::KEEPS_STATE {
            if let Some(state) = path.transport.state(self.port.number) {
                self.driver.publish_port(&self.port.owner, state.valid_until);
                self.port.owner.notify(state);
            }
        }
        self.driver.leave(path, now);
    }
}

impl<P: Platform> Shared for Access<'_, P> {
    type Token = P::PortOwner;

    fn with<R>(&mut self, action: impl FnOnce(&mut Transport<Self::Token>, Instant) -> R) -> R {
        let (mut path, now) = self.driver.enter();
        let outcome = action(&mut path.transport, now);
        self.leave(path, now);
        outcome
    }

    /// What this leaves to do concerns only its own port, or else the transport's thread is due anyway.
    fn begin<R>(
        &mut self,
        action: impl FnOnce(&mut Transport<Self::Token>, Instant) -> Result<R, Errno>,
    ) -> Result<R, Errno> {
        let (mut path, now) = self.driver.enter();
        action(&mut path.transport, now).inspect_err(|_| self.leave(path, now))
    }
}
