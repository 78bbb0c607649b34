//! What time daemons, sleep and hypervisors do to a machine.

use hidra_core::errno::Errno;

use crate::{Id, Time, World};

impl World {
    /// Lets the machine's `CLOCK_BOOTTIME` run fast or slow from now on, also while it is paused.
    pub fn slew(&mut self, id: Id, ppm: i64) {
        let machine = &mut self.machines[id as usize - 1];
        if let Some(memory) = &mut machine.memory {
            memory.clock.slew(self.now, ppm);
            self.checks.page_is_true(self.now, id, memory);
        }
    }

    /// Lets the machine sleep for `duration`, of which its clock counts `counted`. It stays awake
    /// for a moment on either side, as it does to save and to restore its memory.
    pub fn sleep(&mut self, id: Id, duration: Time, counted: Time) -> Result<(), Errno> {
        self.request(id, |membership, now| membership.handle_sleep(now))?;
        self.checks.nonces.forbid(id, true);
        self.run_for(duration / 2);
        self.pause(id);
        self.run_for(duration / 2);
        if let Some(memory) = &mut self.machine(id).memory {
            memory.clock.set_forward(counted.saturating_sub(duration));
            memory.clock.set_back((duration / 2).min(duration.saturating_sub(counted)));
            // The timers go by the clock.
            memory.alarm = Time::MAX;
        }
        self.resume(id);
        self.checks.nonces.forbid(id, false);
        let session = std::array::from_fn(|_| self.rng.u8(..));
        self.request(id, |membership, now| {
            membership.handle_wake(now, session);
            Ok(())
        })
    }

    /// Tells the machine that it has gone back to a snapshot, and waits until its disk says so.
    pub fn revert(&mut self, id: Id) {
        self.checks.nonces.forbid(id, true);
        let _ = self.request(id, |membership, now| {
            membership.handle_revert(now);
            Ok(())
        });
        self.checks.nonces.forbid(id, false);
        self.run_until(8 * self.lease(), |world| {
            world.machines[id as usize - 1].disk.writing.is_none()
        });
    }
}
