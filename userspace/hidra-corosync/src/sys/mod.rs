//! All that is `unsafe`: libqb's IPC server, and the scheduler.

mod libqb;
mod server;

use nix::errno::Errno;
use nix::libc;

pub use self::server::{Activity, ClientId, Lane, Sent, Server};

/// Puts this thread, and those that it starts, ahead of all ordinary ones.
pub fn set_real_time_priority(priority: i32) -> nix::Result<()> {
    let parameters = libc::sched_param { sched_priority: priority };
    // SAFETY: The call only reads `parameters`.
    Errno::result(unsafe { libc::sched_setscheduler(0, libc::SCHED_RR, &parameters) }).map(drop)
}
