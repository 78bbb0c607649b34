//! Who a client is.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use hidra_core::transport::Caller;
use hidra_uapi::MAX_PORTS;
use nix::errno::Errno;
use nix::sys::socket::{getsockopt, sockopt};
use nix::{unistd, Result};

use crate::sys::{self, lock};

/// The most connections of a user who is no administrator: all ports, and some handles besides.
const USER_CONNECTIONS: usize = MAX_PORTS + 256;

/// How many connections each user has.
#[derive(Default)]
pub struct ConnectionCounts(Mutex<HashMap<u32, usize>>);

/// A client, as it was when it connected.
pub struct Peer {
    /// Root and the daemon's own user are administrators.
    pub caller: Caller,
    pub groups: Vec<u32>,
    counts: Arc<ConnectionCounts>,
}

impl Peer {
    pub fn admit(counts: &Arc<ConnectionCounts>, socket: &UnixStream) -> Result<Self> {
        let credentials = getsockopt(socket, sockopt::PeerCredentials)?;
        let is_admin = [0, unistd::geteuid().as_raw()].contains(&credentials.uid());
        let caller = Caller { pid: credentials.pid() as u32, uid: credentials.uid(), is_admin };
        let mut groups = sys::peer_groups(socket)?;
        groups.push(credentials.gid());

        let mut by_user = lock(&counts.0);
        let count = by_user.entry(caller.uid).or_default();
        if *count >= USER_CONNECTIONS && !is_admin {
            return Err(Errno::EUSERS);
        }
        *count += 1;
        Ok(Self { caller, groups, counts: counts.clone() })
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        lock(&self.counts.0).entry(self.caller.uid).and_modify(|count| *count -= 1);
    }
}
