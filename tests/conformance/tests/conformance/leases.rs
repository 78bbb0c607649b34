//! The leases in shared memory.

use anyhow::Result;
use hidra::PortOptions;
use hidra_conformance::{until, Cluster, PATIENCE};
use nix::libc::{self, sock_filter, sock_fprog};
use nix::sys::wait::{waitpid, WaitStatus};
use nix::unistd::{fork, ForkResult};

/// Asks `question` in a child that the kernel kills at its first system call. Only the clock is
/// exempt, since on some emulated machines the vDSO cannot read it.
fn without_system_calls(question: impl FnOnce() -> bool) -> Result<bool> {
    let statement = |code: u32, jt, k| sock_filter { code: code as u16, jt, jf: 0, k };
    let skip_if =
        |call: libc::c_long, by| statement(libc::BPF_JMP | libc::BPF_JEQ, by, call as u32);
    let mut filter = [
        // The call's number.
        statement(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        skip_if(libc::SYS_clock_gettime, 2),
        skip_if(libc::SYS_exit_group, 1),
        statement(libc::BPF_RET, 0, libc::SECCOMP_RET_KILL_PROCESS),
        statement(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: The child neither allocates nor locks, and `program` points at a whole filter.
    let child = unsafe {
        let ForkResult::Parent { child } = fork()? else {
            let is_confined = nix::sys::prctl::set_no_new_privs().is_ok()
                && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) == 0;
            libc::_exit(if is_confined { question().into() } else { 2 })
        };
        child
    };
    match waitpid(child, None)? {
        WaitStatus::Exited(_, answer @ 0..=1) => Ok(answer == 1),
        other => anyhow::bail!("the child gave no answer: {other:?}"),
    }
}

#[test]
fn leases_are_read_without_a_system_call() -> Result<()> {
    let cluster = Cluster::start()?;
    let (node, port) = (cluster.node(2)?, cluster.port(2)?);
    let lease = node.lease()?;
    assert!(without_system_calls(|| node.status().is_ok()).is_err(), "the filter must bite");
    assert!(without_system_calls(|| lease.may_serve() && port.may_serve())?);

    let first = lease.read();
    assert_eq!((first.joined, first.view), (Some(port.address().joined), node.status()?.view));
    until("a renewal", || Ok(lease.read().serve_until > first.serve_until))?;

    cluster.down(2)?;
    assert!(without_system_calls(|| !lease.may_serve() && port.lease().is_none())?);
    let last = lease.read();
    assert!(last.member_until <= last.now && last.joined.is_none());
    Ok(())
}

#[test]
fn a_node_without_a_quorum_stops_serving() -> Result<()> {
    let cluster = Cluster::start_only(&[1, 2])?;
    let (node, port) = (cluster.node(1)?, cluster.port(1)?);
    assert!(port.may_serve());
    cluster.down(2)?;
    until("the lease to end", || Ok(!node.status()?.quorate))?;
    assert!(!node.lease()?.may_serve() && !port.may_serve());
    Ok(())
}

#[test]
fn a_ports_lease_ends_with_the_port_alone() -> Result<()> {
    let cluster = Cluster::start()?;
    let promising = cluster.port_with(1, PortOptions::default().check_in(PATIENCE))?;
    let other = cluster.port(1)?;
    promising.check_in()?;
    assert!(promising.may_serve());
    promising.close()?;
    assert!(promising.lease().is_none() && other.may_serve());
    Ok(())
}
