//! A machine's watchdog. It runs on while the machine is paused, and a machine that it resets comes
//! up again by itself.

use hidra_core::membership::Watchdog;

use crate::machine::Memory;
use crate::world::Input;
use crate::{Id, Time, World, MS, US};

/// A watchdog that is running.
pub struct Timer {
    timeout: Time,
    fed_at: Time,
}

impl Memory {
    /// Feeds the watchdog as late as any driver could, which is what strains the wait for it.
    pub fn feed_watchdog(&mut self, now: Time) {
        let Some(timer) = &mut self.watchdog else { return };
        match self.membership.watchdog(self.clock.read(now)) {
            Watchdog::Feed => timer.fed_at = now,
            Watchdog::Starve => {}
            Watchdog::Disarm => self.watchdog = None,
        }
    }
}

impl World {
    /// How often the machine's watchdog has reset it.
    pub fn resets(&self, id: Id) -> u32 {
        self.machines[id as usize - 1].resets
    }

    pub(crate) fn arm_watchdog(&mut self, id: Id, timeout_ms: u32) {
        let timeout = Time::from(timeout_ms) * MS;
        // Its oscillator is as slow as is allowed.
        let timeout = timeout + timeout * self.setup.drift_ppm as Time / 1_000_000;
        let timer = Timer { timeout, fed_at: self.now };
        self.machine(id).memory.as_mut().unwrap().watchdog = Some(timer);
        self.schedule(timeout, id, Input::Watchdog);
    }

    pub(crate) fn check_watchdog(&mut self, id: Id) {
        let Some(timer) = self.memory(id).and_then(|it| it.watchdog.as_ref()) else { return };
        let left = (timer.fed_at + timer.timeout).saturating_sub(self.now);
        // A program's call is on the simulator's own stack, and cannot be cut short.
        if left > 0 || self.is_in_a_call(id) {
            return self.schedule(left.max(100 * US), id, Input::Watchdog);
        }
        self.say(format_args!("node {id}: reset by its watchdog"));
        self.crash(id);
        self.machine(id).resets += 1;
        let delay = self.rng.u64(..self.lease());
        self.schedule(delay, id, Input::Reboot);
    }
}
