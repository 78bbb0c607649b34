//! This ORB's places in groups.

use std::collections::HashMap;

use hidra::{Membership, Port};
use hidra_orb_core::{Peer, Target};

use crate::runtime::peer_of;

/// What a place in a group is for.
enum Purpose {
    /// To have a name for an object, on which this keeps a hold.
    Name(String, Target),
    /// To learn that this node has seen all earlier changes of all groups.
    CatchingUp,
    /// The same, and to be seen by all who join before it is withdrawn.
    Notice,
}

#[derive(PartialEq, Eq)]
enum Stage {
    Joining,
    Holding,
    Leaving,
}

struct Claim {
    purpose: Purpose,
    stage: Stage,
    /// Who was in the group when this port joined.
    older_members: Vec<Peer>,
    waiter: Option<oneshot::Sender<ClaimResult>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClaimResult {
    /// The port has joined. For a name, it is the oldest member.
    Joined,
    /// It has left, because it was not, or was told to.
    Left,
}

#[derive(Default)]
pub struct Claims(HashMap<Membership, Claim>);

impl Claims {
    /// Joins `group`, for a name and its object, or else only to catch up.
    pub fn join(
        &mut self,
        port: &Port,
        group: &str,
        name: Option<(&str, Target)>,
    ) -> hidra::Result<oneshot::Receiver<ClaimResult>> {
        let purpose = name.map_or(Purpose::CatchingUp, |it| Purpose::Name(it.0.into(), it.1));
        Ok(self.add(port.join(group)?, purpose))
    }

    /// Makes a notice of a membership that the port has just asked for.
    pub fn give_notice(&mut self, membership: Membership) -> oneshot::Receiver<ClaimResult> {
        self.add(membership, Purpose::Notice)
    }

    /// Those whose notices stood when this one was given.
    pub fn older_members(&self, notice: Membership) -> Vec<Peer> {
        self.0.get(&notice).map(|claim| claim.older_members.clone()).unwrap_or_default()
    }

    pub fn withdraw(&mut self, port: &Port, notice: Membership) {
        self.0.get_mut(&notice).into_iter().for_each(|claim| claim.leave(port, notice));
    }

    /// Gives up a name, if this ORB has it.
    pub fn leave(&mut self, port: &Port, name: &str) -> Option<oneshot::Receiver<ClaimResult>> {
        let has_it = |claim: &Claim| claim.held().is_some_and(|it| it.0 == name);
        let (&membership, claim) = self.0.iter_mut().find(|(_, claim)| has_it(claim))?;
        let (waiter, verdict) = oneshot::channel();
        claim.waiter = Some(waiter);
        claim.leave(port, membership);
        Some(verdict)
    }

    /// The names that this ORB has.
    pub fn names(&self) -> impl Iterator<Item = (&str, Target)> {
        self.0.values().filter_map(Claim::held)
    }

    /// Older members are reported first, and then this port.
    pub fn handle_joined(&mut self, port: &Port, membership: Membership, peer: Peer) {
        let Some(claim) = self.0.get_mut(&membership) else { return };
        match (&claim.stage, &claim.purpose) {
            (Stage::Joining, _) if peer != peer_of(port.address()) => {
                claim.older_members.push(peer)
            }
            (Stage::Joining, Purpose::Name(..)) if !claim.older_members.is_empty() => {
                claim.leave(port, membership);
            }
            (Stage::Joining, Purpose::Name(..) | Purpose::Notice) => {
                claim.stage = Stage::Holding;
                claim.report(ClaimResult::Joined);
            }
            (Stage::Joining, Purpose::CatchingUp) => {
                claim.report(ClaimResult::Joined);
                claim.leave(port, membership);
            }
            (Stage::Holding | Stage::Leaving, _) => {}
        }
    }

    /// This port has left a group. Returns the hold that is no longer needed.
    pub fn handle_left(&mut self, membership: Membership) -> Option<Target> {
        let mut claim = self.0.remove(&membership)?;
        claim.report(ClaimResult::Left);
        match claim.purpose {
            Purpose::Name(_, target) => Some(target),
            Purpose::CatchingUp | Purpose::Notice => None,
        }
    }

    /// Lets nobody wait any longer. The claims themselves go on.
    pub fn fail_waiters(&mut self) {
        self.0.values_mut().for_each(|claim| claim.waiter = None);
    }

    fn add(&mut self, membership: Membership, purpose: Purpose) -> oneshot::Receiver<ClaimResult> {
        let (waiter, verdict) = oneshot::channel();
        let claim = Claim {
            purpose,
            stage: Stage::Joining,
            older_members: Vec::new(),
            waiter: Some(waiter),
        };
        self.0.insert(membership, claim);
        verdict
    }
}

impl Claim {
    fn held(&self) -> Option<(&str, Target)> {
        match (&self.stage, &self.purpose) {
            (Stage::Holding, Purpose::Name(name, target)) => Some((name, *target)),
            _ => None,
        }
    }

    fn leave(&mut self, port: &Port, membership: Membership) {
        self.stage = Stage::Leaving;
        // It fails only if the port is fenced, which leaves all groups.
        let _ = port.leave(membership);
    }

    fn report(&mut self, verdict: ClaimResult) {
        // The waiter may have given up.
        let _ = self.waiter.take().map(|waiter| waiter.send(verdict));
    }
}
