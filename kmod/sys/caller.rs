// SPDX-License-Identifier: GPL-2.0-only

//! Who is making the present system call.

use kernel::bindings;
use kernel::prelude::*;

/// Whether the caller has `CAP_NET_ADMIN` on the host. Having it in a user namespace is not
/// enough, since a node runs a real-time thread.
pub(crate) fn caller_is_admin() -> bool {
    // SAFETY: It may be called in any process context.
    unsafe { bindings::capable(bindings::CAP_NET_ADMIN as c_int) }
}

/// The caller's process, as the initial PID namespace numbers it.
pub(crate) fn caller_pid() -> u32 {
    current!().tgid() as u32
}
