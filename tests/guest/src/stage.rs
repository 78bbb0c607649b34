//! Letting tests take turns on one lab, since booting is what takes the time.

use std::sync::{Mutex, Once, PoisonError};
use std::{mem, ptr};

use anyhow::Result;

use crate::Cluster;

/// The one lab of this process, between scenarios. Its lock makes them take turns.
static IDLE: Mutex<Option<(&Stage, Cluster)>> = Mutex::new(None);

/// A cluster that is booted when a test first needs it, and again after a test has failed.
pub struct Stage(pub fn() -> Result<Cluster>);

impl Stage {
    /// Plays a scenario on the whole, healthy cluster.
    ///
    /// The scenario may leave it in any state. The test fails unless the cluster then recovers, its
    /// history is safe, and no kernel has complained.
    pub fn play(&'static self, scenario: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
        let mut idle = IDLE.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = match idle.take().filter(|(stage, _)| ptr::eq(*stage, self)) {
            Some((_, cluster)) => cluster,
            None => (self.0)()?,
        };

        let witness = Witness(&cluster);
        scenario(&cluster)?;
        cluster.restore()?;
        cluster.audit()?;
        cluster.scan_for_leaks()?;
        cluster.lab().expect_no_kernel_warning()?;
        witness.dismiss();

        *idle = Some((self, cluster));
        static CLEAN_UP: Once = Once::new();
        // SAFETY: `end_lab` takes no argument and does not unwind.
        CLEAN_UP.call_once(|| _ = unsafe { nix::libc::atexit(end_lab) });
        Ok(())
    }
}

/// The test harness drops no statics. The guests would die with it anyway, but their files would stay.
extern "C" fn end_lab() {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner).take();
}

/// Has a cluster testify if an error or a panic gets past it.
pub(crate) struct Witness<'a>(pub &'a Cluster);

impl Witness<'_> {
    pub fn dismiss(self) {
        mem::forget(self);
    }
}

impl Drop for Witness<'_> {
    fn drop(&mut self) {
        self.0.testify();
    }
}
