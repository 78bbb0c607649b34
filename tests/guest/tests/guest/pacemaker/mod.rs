//! Debian's Pacemaker, pcs, sbd, DLM and GFS2 on `hidra-corosync`.

mod faults;
mod gfs2;
mod moving;

use hidra_guest_tests::Timing;

/// What the manual advises for a cluster that cuts the power of its nodes.
const TIMING: Timing = Timing::Millis { heartbeat: 100, lease: 1000 };
const PACEMAKER_LOG: &str = "/var/log/pacemaker/pacemaker.log";
