//! Running a scenario on a cluster of its own, with the checks that every test shares.

use std::mem;

use anyhow::Result;

use crate::Cluster;

/// How to boot the cluster that some tests need.
pub struct Fixture(pub fn() -> Result<Cluster>);

impl Fixture {
    /// Runs a scenario on a new, healthy cluster.
    ///
    /// The scenario may leave it in any state. The test fails unless the cluster then recovers, its
    /// history is safe, and no kernel has complained.
    pub fn run(&self, scenario: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
        let cluster = (self.0)()?;
        cluster.dump_on_failure(|| {
            scenario(&cluster)?;
            cluster.restore()?;
            cluster.audit()?;
            cluster.scan_for_leaks()?;
            Ok(cluster.lab().expect_no_kernel_warning()?)
        })
    }
}

impl Cluster {
    /// Prints the nodes' state if `act` fails or panics.
    pub(crate) fn dump_on_failure(&self, act: impl FnOnce() -> Result<()>) -> Result<()> {
        struct Dump<'a>(&'a Cluster);
        impl Drop for Dump<'_> {
            fn drop(&mut self) {
                self.0.dump();
            }
        }

        let dump = Dump(self);
        act().map(|()| mem::forget(dump))
    }
}
