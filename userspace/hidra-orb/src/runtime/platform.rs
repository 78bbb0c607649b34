//! What the event loop has around it in a process.

use std::mem::take;
use std::sync::Arc;

use hidra::{EventKind, Gone, Inbox, Outcome, Status, Wait};
use hidra_orb_core::replication::{Execution, ExecutionResult, Servants};
use hidra_orb_core::{Delivery, Failure, NodeEvent, Platform, RebuildStep};
use hidra_orb_core::{Target, Time, Transport};

use super::{peer_of, PortTransport, Runtime};
use crate::naming::Claims;
use crate::replica::{Hosted, Hosting};
use crate::Result;

/// It lasts for one turn.
pub struct Process<'a> {
    runtime: &'a Runtime,
    inbox: &'a mut Option<Inbox>,
    claims: &'a mut Claims,
    hosting: &'a Hosting,
    /// The replica that was called last, since calls come in batches.
    recent: Option<(&'a String, &'a Arc<Hosted>)>,
    /// The objects whose names were given up.
    pub released: Vec<Target>,
}

impl<'a> Process<'a> {
    pub fn new(
        runtime: &'a Runtime,
        inbox: &'a mut Option<Inbox>,
        claims: &'a mut Claims,
        hosting: &'a Hosting,
    ) -> Self {
        Self { runtime, inbox, claims, hosting, recent: None, released: Vec::new() }
    }

    fn hosted(&mut self, name: &str) -> &Hosted {
        let recent = self.recent.filter(|it| it.0 == name);
        let found = recent.or_else(|| self.hosting.replicas.get_key_value(name));
        self.recent.insert(found.expect("each of the broker's replicas is hosted")).1
    }

    /// The claims see it first.
    fn translate<'b>(&mut self, it: hidra::Delivery<'b>) -> Result<Option<Delivery<'b>>, Failure> {
        let port = &self.runtime.port;
        Ok(Some(match it {
            hidra::Delivery::Message { from, bytes } => {
                Delivery::Message { from: peer_of(from), bytes }
            }
            hidra::Delivery::Gone { address, reason } => {
                let was_fenced = !matches!(reason, Gone::Closed | Gone::Died);
                Delivery::Gone { peer: peer_of(address), was_fenced }
            }
            hidra::Delivery::Joined { membership, address, stamp } => {
                self.claims.handle_joined(port, membership, peer_of(address));
                Delivery::Joined { membership: membership.as_raw(), peer: peer_of(address), stamp }
            }
            hidra::Delivery::Left { membership, address, stamp, .. } => {
                if address == port.address() {
                    self.released.extend(self.claims.handle_left(membership));
                }
                Delivery::Left { membership: membership.as_raw(), peer: peer_of(address), stamp }
            }
            hidra::Delivery::Fenced { reason } => {
                return Err(format!("it was fenced, since {reason}").into())
            }
            _ => return Ok(None),
        }))
    }
}

impl Platform for Process<'_> {
    fn transport(&mut self) -> impl Transport + '_ {
        PortTransport(self.runtime)
    }

    fn receive(&mut self, mut deliver: impl FnMut(&mut Self, Delivery)) -> Result<(), Failure> {
        let mut inbox = take(self.inbox).unwrap_or_default();
        let deliveries = match self.runtime.port.receive(&mut inbox, Wait::Never) {
            Err(hidra::Error::TimedOut | hidra::Error::Interrupted) => Default::default(),
            received => received?,
        };
        for delivery in deliveries {
            self.translate(delivery)?.into_iter().for_each(|delivery| deliver(self, delivery));
        }
        *self.inbox = Some(inbox);
        Ok(())
    }

    fn node_events(&mut self) -> Result<Vec<NodeEvent>, Failure> {
        let (node, mut events) = (&self.runtime.node, Vec::new());
        for event in node.pending_events()? {
            events.push(match event.kind {
                EventKind::RunStep { view, .. } => {
                    let members = node.status()?.members.into_iter().map(|it| (it.id, it.joined));
                    NodeEvent::Step(RebuildStep { view, members: members.collect() })
                }
                EventKind::Charter { .. } => charter(&node.status()?),
                EventKind::Open { .. } | EventKind::Resumed { .. } => {
                    self.runtime.status_changed.notify_all();
                    NodeEvent::Lease
                }
                _ => continue,
            });
        }
        Ok(events)
    }

    fn complete_step(&mut self, view: u32) -> Result<(), Failure> {
        if let Some(&Some(registration)) = self.runtime.step.get() {
            self.runtime.node.complete_step(registration, view, Outcome::Done)?;
        }
        Ok(())
    }

    fn check_in(&mut self) -> Result<(), Failure> {
        match self.runtime.port.check_in() {
            // The port's last delivery says why.
            Err(hidra::Error::Fenced) => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    fn member_until(&self) -> Option<Time> {
        self.runtime.member_until()
    }

    fn handle_cut_off(&mut self) {
        self.claims.fail_waiters();
    }
}

impl Servants for Process<'_> {
    fn execute(&mut self, name: &str, execution: Execution) -> ExecutionResult {
        self.hosted(name).execute(execution, None)
    }

    fn apply(&mut self, name: &str, format: u32, update: &[u8]) -> Result<()> {
        self.hosted(name).apply(format, update)
    }
}

pub fn charter(status: &Status) -> NodeEvent {
    NodeEvent::Charter { nodes: status.configured.iter().collect(), lease: status.lease }
}
