// SPDX-License-Identifier: GPL-2.0-only

//! Who is making the present system call.

use kernel::bindings;
use kernel::prelude::*;
use kernel::task::Kuid;

/// Whether the caller has `CAP_NET_ADMIN` on the host. Having it in a user namespace is not
/// enough, since a node runs a real-time thread.
pub(crate) fn caller_is_admin() -> bool {
    // SAFETY: It may be called in any process context.
    unsafe { bindings::capable(bindings::CAP_NET_ADMIN as c_int) }
}

/// The same, where a caller without it has done nothing that is worth an audit record.
pub(crate) fn caller_is_admin_quietly() -> bool {
    // SAFETY: It may be called in any process context, and the initial namespace is never freed.
    unsafe {
        bindings::ns_capable_noaudit(
            &raw mut bindings::init_user_ns,
            bindings::CAP_NET_ADMIN as c_int,
        )
    }
}

/// The caller's process, as the initial PID namespace numbers it.
pub(crate) fn caller_pid() -> u32 {
    current!().group_leader().pid() as u32
}

/// The caller's effective user, as the initial user namespace numbers it.
pub(crate) fn caller_uid() -> u32 {
    Kuid::current_euid().into_raw().val
}

/// Whether the caller is in a group, as the initial user namespace numbers it.
pub(crate) fn caller_is_in_group(gid: u32) -> bool {
    // SAFETY: It may be called in any process context.
    unsafe { bindings::in_egroup_p(bindings::kgid_t { val: gid }) != 0 }
}

/// Whether the caller's `CLOCK_BOOTTIME` is the kernel's, as it is outside a time namespace.
pub(crate) fn caller_shares_clock() -> bool {
    extern "C" {
        fn hidra_boottime_offset() -> u64;
    }
    // SAFETY: A task that is making a system call has its namespaces.
    unsafe { hidra_boottime_offset() == 0 }
}
