//! This ORB's places in groups.

use std::collections::HashMap;

use hidra::{Membership, Port};
use hidra_orb_core::Target;

/// What a place in a group is for.
enum Purpose {
    /// To have a name for an object, on which this keeps a hold.
    Name(String, Target),
    /// To learn that this node has seen all earlier changes of all groups.
    CatchingUp,
}

#[derive(PartialEq, Eq)]
enum Stage {
    Joining { is_first: bool },
    Holding,
    Leaving,
}

struct Claim {
    purpose: Purpose,
    stage: Stage,
    waiter: Option<oneshot::Sender<Verdict>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// The port is the oldest member.
    First,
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
    ) -> hidra::Result<oneshot::Receiver<Verdict>> {
        let purpose = name.map_or(Purpose::CatchingUp, |it| Purpose::Name(it.0.into(), it.1));
        let (waiter, verdict) = oneshot::channel();
        let claim =
            Claim { purpose, stage: Stage::Joining { is_first: true }, waiter: Some(waiter) };
        self.0.insert(port.join(group)?, claim);
        Ok(verdict)
    }

    /// Gives up a name, if this ORB has it.
    pub fn leave(&mut self, port: &Port, name: &str) -> Option<oneshot::Receiver<Verdict>> {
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
    pub fn handle_joined(&mut self, port: &Port, membership: Membership, is_own: bool) {
        let Some(claim) = self.0.get_mut(&membership) else { return };
        match (&claim.stage, &claim.purpose) {
            (Stage::Joining { .. }, _) if !is_own => {
                claim.stage = Stage::Joining { is_first: false }
            }
            (Stage::Joining { is_first: true }, Purpose::Name(..)) => {
                claim.stage = Stage::Holding;
                claim.report(Verdict::First);
            }
            (Stage::Joining { .. }, Purpose::Name(..)) => claim.leave(port, membership),
            (Stage::Joining { .. }, Purpose::CatchingUp) => {
                claim.report(Verdict::First);
                claim.leave(port, membership);
            }
            (Stage::Holding | Stage::Leaving, _) => {}
        }
    }

    /// This port has left a group. Returns the hold that is no longer needed.
    pub fn handle_left(&mut self, membership: Membership) -> Option<Target> {
        let mut claim = self.0.remove(&membership)?;
        claim.report(Verdict::Left);
        match claim.purpose {
            Purpose::Name(_, target) => Some(target),
            Purpose::CatchingUp => None,
        }
    }

    /// Lets nobody wait any longer. The claims themselves go on.
    pub fn dismiss_waiters(&mut self) {
        self.0.values_mut().for_each(|claim| claim.waiter = None);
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

    fn report(&mut self, verdict: Verdict) {
        // The waiter may have given up.
        let _ = self.waiter.take().map(|waiter| waiter.send(verdict));
    }
}
