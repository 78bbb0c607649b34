//! What an ORB does for the names of its own objects.

use std::sync::atomic::{AtomicU64, Ordering};

use hidra_orb_core::ObjectId;

use super::claims::Verdict;
use super::{not_bound, GROUP_PREFIX};
use crate::root::Named;
use crate::runtime::{node_error, Runtime};
use crate::{Completion, Error, ErrorKind, Result};

impl Runtime {
    pub fn claim(&self, name: &str, object: ObjectId) -> Result<()> {
        let taken = || {
            let message = format!("an object is already named {name:?}; unbind it first");
            Error::refused(ErrorKind::AlreadyBound, message)
        };
        let (target, group) = (self.acquire(object)?, format!("{GROUP_PREFIX}{name}"));
        let verdict = self.with(|state| {
            let joined = state.claims.join(&self.port, &group, Some((name, target)));
            joined.inspect_err(|_| state.broker.release(target))
        });
        let verdict = verdict.map_err(|error| match error {
            hidra::Error::AlreadyInGroup(_) | hidra::Error::GroupDenied(_) => taken(),
            error => node_error(error),
        })?;
        match self.await_verdict(verdict, Completion::MayHaveRun)? {
            Verdict::First => Ok(()),
            Verdict::Left => Err(taken()),
        }
    }

    pub fn disclaim(&self, name: &str) -> Result<()> {
        let verdict = self.with(|state| state.claims.leave(&self.port, name));
        self.await_verdict(verdict.ok_or_else(|| not_bound(name))?, Completion::MayHaveRun)
            .map(drop)
    }

    pub fn bound(&self, name: &str) -> Result<ObjectId> {
        let found = self.with(|state| state.claims.names().find(|it| it.0 == name).map(|it| it.1));
        found.map(|target| target.object).ok_or_else(|| not_bound(name))
    }

    pub fn names(&self) -> Vec<Named> {
        self.with(|state| {
            let named = state.claims.names().filter_map(|(name, target)| {
                Some((name.into(), state.broker.interface(target.object).ok()?.name.into()))
            });
            named.collect()
        })
    }

    /// Waits until this node's table has every change that any node had seen. All changes are in
    /// one order, so it makes one of its own.
    pub fn catch_up(&self) -> Result<()> {
        static ROUNDS: AtomicU64 = AtomicU64::new(0);
        let group = format!("orb~{}~{}", self.me, ROUNDS.fetch_add(1, Ordering::Relaxed));
        let verdict = self.with(|state| {
            self.check_standing(state)?;
            state.claims.join(&self.port, &group, None).map_err(node_error)
        })?;
        self.await_verdict(verdict, Completion::DidNotRun).map(drop)
    }

    fn await_verdict(
        &self,
        verdict: oneshot::Receiver<Verdict>,
        completion: Completion,
    ) -> Result<Verdict> {
        verdict.recv_timeout(self.options.timeout).map_err(|_| {
            match self.with(|state| self.check_standing(state)) {
                Err(error) => Error::new(error.kind(), completion, error.message()),
                Ok(()) => {
                    Error::new(ErrorKind::TimedOut, completion, "the names cannot change now")
                }
            }
        })
    }
}
