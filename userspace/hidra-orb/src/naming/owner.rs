//! What an ORB does for the names of its own objects.

use std::sync::atomic::{AtomicU64, Ordering};

use hidra_orb_core::replication::{Identity, Stage};
use hidra_orb_core::{group_of, ObjectId, Peer};

use super::claims::ClaimResult;
use super::not_bound;
use crate::root::Named;
use crate::runtime::{node_error, now, Runtime};
use crate::subject::Subject;
use crate::{Completion, Error, ErrorKind, Interface, Result};

impl Runtime {
    pub fn claim(&self, name: &str, object: ObjectId) -> Result<()> {
        let taken = || {
            let message = format!("an object is already named {name:?}; unbind it first");
            Error::refused(ErrorKind::AlreadyBound, message)
        };
        let (target, group) = (self.acquire(object)?, group_of(name));
        let verdict = self.with(|state| {
            let joined = state.claims.join(&self.port, &group, Some((name, target)));
            joined.inspect_err(|_| state.broker.release(target))
        });
        let verdict = verdict.map_err(|error| match error {
            hidra::Error::AlreadyInGroup(_) | hidra::Error::GroupDenied(_) => taken(),
            error => node_error(error),
        })?;
        match self.await_verdict(verdict, Completion::MayHaveRun)? {
            ClaimResult::Joined => Ok(()),
            ClaimResult::Left => Err(taken()),
        }
    }

    pub fn disclaim(&self, name: &str) -> Result<()> {
        if let Ok(Subject::Replicated(_)) = self.bound(name) {
            let message = format!("{name:?} is replicated, and has its name while it has replicas");
            return Err(Error::refused(ErrorKind::Unsupported, message));
        }
        let verdict = self.with(|state| state.claims.leave(&self.port, name));
        self.await_verdict(verdict.ok_or_else(|| not_bound(name))?, Completion::MayHaveRun)
            .map(drop)
    }

    /// The object that this ORB serves under a name.
    pub fn bound(&self, name: &str) -> Result<Subject> {
        let state = self.state.lock();
        if let Some((_, target)) = state.claims.names().find(|it| it.0 == name) {
            return Ok(Subject::Plain(target));
        }
        match state.broker.replica_status(name).filter(|it| !matches!(it.stage, Stage::Ended(_))) {
            Some(it) if it.end > 0 => {
                Ok(Subject::Replicated(Identity { name: name.into(), instance: it.instance }))
            }
            Some(_) => {
                let message =
                    format!("no replica of {name:?} has a state: it is lost, or was never created");
                Err(Error::refused(ErrorKind::Lost, message))
            }
            None => Err(not_bound(name)),
        }
    }

    /// The interface of one of this ORB's objects or replicas.
    pub fn interface(&self, subject: &Subject) -> Result<&'static Interface> {
        match subject {
            Subject::Nil => Ok(&Interface::OBJECT),
            Subject::Plain(target) => self.state.lock().broker.interface(target.object),
            Subject::Replicated(Identity { name, .. }) => {
                let program =
                    self.program(name).filter(|_| self.bound(name).as_ref() == Ok(subject));
                let message = format!("{name:?} is lost, or is another object now");
                program.map(|it| it.interface).ok_or(Error::refused(ErrorKind::Lost, message))
            }
        }
    }

    pub fn names(&self) -> Vec<Named> {
        let state = self.state.lock();
        let plain = state.claims.names().filter_map(|(name, target)| {
            Some((name, state.broker.interface(target.object).ok()?, None))
        });
        let replicas = state.hosting.replicas.iter().filter_map(|(name, hosted)| {
            let status = state
                .broker
                .replica_status(name)
                .filter(|it| !matches!(it.stage, Stage::Ended(_)))?;
            Some((name.as_str(), hosted.program.interface, Some(status)))
        });
        let named = |(name, interface, replica): (&str, &Interface, _)| Named {
            name: name.into(),
            interface: interface.name.into(),
            replica,
        };
        plain.chain(replicas).map(named).collect()
    }

    /// Waits until this node's table has every change that any node had seen.
    pub fn catch_up(&self) -> Result<()> {
        match self.pass_through_order() {
            // With no room for another member, the table as it is has to do.
            Err(error) if error.kind() == ErrorKind::Busy => Ok(()),
            outcome => outcome,
        }
    }

    /// All changes are in one order, so this makes one of its own and waits for it.
    fn pass_through_order(&self) -> Result<()> {
        static ROUNDS: AtomicU64 = AtomicU64::new(0);
        let group = format!("orb~{}~{}", self.me, ROUNDS.fetch_add(1, Ordering::Relaxed));
        let verdict = self.with(|state| {
            self.check_may_call(state)?;
            state.claims.join(&self.port, &group, None).map_err(node_error)
        })?;
        self.await_verdict(verdict, Completion::DidNotRun).map(drop)
    }

    /// Runs `act` as a member of `group`, with those who joined that earlier and were still in it.
    /// The broker has by then heard of all that the others left in their `act`.
    pub fn after_notice(&self, group: &str, act: impl FnOnce(&[Peer]) -> Result<()>) -> Result<()> {
        let (notice, verdict) = self.with(|state| {
            self.check_may_call(state)?;
            let notice = self.port.join(group).map_err(node_error)?;
            Ok::<_, Error>((notice, state.claims.give_notice(notice)))
        })?;
        let outcome = self.await_verdict(verdict, Completion::DidNotRun).and_then(|_| {
            // A notice that waited out a node's failure commits ahead of that node's eviction.
            self.pass_through_order()?;
            let older_members = self.state.lock().claims.older_members(notice);
            act(&older_members)
        });
        // A node asks for its older memberships' changes first, so this comes after those of `act`.
        self.with(|state| state.claims.withdraw(&self.port, notice));
        outcome
    }

    fn await_verdict(
        &self,
        verdict: oneshot::Receiver<ClaimResult>,
        completion: Completion,
    ) -> Result<ClaimResult> {
        let timeout = self.options.timeout;
        let verdict = match self.become_reader() {
            Some(reader) => {
                reader.block_on(verdict, now().checked_add(timeout)).and_then(Result::ok)
            }
            None => verdict.recv_timeout(timeout).ok(),
        };
        verdict.ok_or_else(|| match self.with(|state| self.check_may_call(state)) {
            Err(error) => Error::new(error.kind(), completion, error.message()),
            Ok(()) => Error::new(ErrorKind::TimedOut, completion, "the names cannot change now"),
        })
    }
}
