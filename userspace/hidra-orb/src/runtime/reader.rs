//! The thread that waits for the port.

use std::io;
use std::sync::Arc;
use std::thread;

use hidra::{Delivery, Gone, Inbox, Wait};
use hidra_orb_core::Time;

use super::lifecycle::Failure;
use super::{now, peer_of, Runtime, State};

impl Runtime {
    pub(super) fn start_reader(self: Arc<Self>) -> io::Result<()> {
        let read = move || {
            if let Err(error) = Self::guarded(|| self.read()) {
                self.end(Err(error));
                // The replicas' last tasks may be queued behind it.
                self.preempt_this_thread();
            }
        };
        thread::Builder::new().name("orb-reader".into()).spawn(read).map(drop)
    }

    /// Returns once another thread has taken over.
    fn read(&self) -> Result<(), Failure> {
        let mut inbox = Inbox::default();
        loop {
            let mut deliveries = match self.port.receive(&mut inbox, Wait::Forever) {
                Err(hidra::Error::Interrupted) => continue,
                received => received?,
            };
            let is_runner = self.with(|state| {
                let now = now();
                deliveries.try_for_each(|delivery| self.deliver(state, now, delivery))?;
                Ok::<_, Failure>(state.inline.claim_for_reader(self.options.threads))
            })?;
            if is_runner && !self.run_inline() {
                return Ok(());
            }
        }
    }

    fn deliver(&self, state: &mut State, now: Time, delivery: Delivery) -> Result<(), Failure> {
        let State { broker, claims, .. } = state;
        let me = self.port.address();
        match delivery {
            Delivery::Message { from, bytes } => broker.handle_message(now, peer_of(from), bytes),
            Delivery::Gone { address, reason } => {
                if !matches!(reason, Gone::Closed | Gone::Died) {
                    broker.handle_fenced(peer_of(address));
                }
                broker.handle_gone(peer_of(address));
            }
            Delivery::Joined { membership, address, stamp } => {
                claims.handle_joined(&self.port, membership, peer_of(address));
                broker.handle_joined(membership.as_raw(), peer_of(address), stamp);
            }
            Delivery::Left { membership, address, .. } if address == me => {
                claims.handle_left(membership).into_iter().for_each(|it| broker.release(it));
            }
            Delivery::Left { membership, address, stamp, .. } => {
                broker.handle_left(membership.as_raw(), peer_of(address), stamp);
            }
            Delivery::Fenced { reason } => {
                return Err(format!("it was fenced, since {reason}").into())
            }
            _ => {}
        }
        Ok(())
    }
}
