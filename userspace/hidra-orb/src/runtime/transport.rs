//! The client crate's ports, in the broker's terms.

use hidra::{Address, Backend, Membership, Message, Wait};
use hidra_orb_core::{Peer, Refusal, Transport};

use super::Runtime;
use crate::{Error, ErrorKind};

pub struct PortTransport<'a>(pub &'a Runtime);

impl Transport for PortTransport<'_> {
    fn view(&self) -> u32 {
        self.0.port.lease().map_or(0, |lease| lease.view)
    }

    fn send(&mut self, messages: &[(Peer, &[u8])]) -> Result<usize, Refusal> {
        let messages = messages.iter().map(|&(to, bytes)| Message::new(address_of(to), bytes));
        let messages = Vec::from_iter(messages);
        let sent = match self.0.port.send_many(&messages, Wait::Never) {
            // A daemon may have sent them and then died, so no caller may hear that it did not.
            Err(hidra::Error::Fenced) if self.0.port.backend() == Backend::Daemon => {
                Ok(messages.len())
            }
            sent => sent,
        };
        sent.map_err(|error| match error {
            hidra::Error::TimedOut => Refusal::Blocked,
            hidra::Error::Unreachable(_) | hidra::Error::UnknownNode(_) => Refusal::Absent,
            hidra::Error::PortClosed(_) => Refusal::Closed,
            _ => Refusal::Other,
        })
    }

    fn may_serve(&self) -> bool {
        self.0.port.may_serve()
    }

    fn has_node(&self, node: u32) -> bool {
        self.0.node.status().is_ok_and(|status| status.member_ids().contains(node))
    }

    fn join(&mut self, group: &str) -> Result<u32, Error> {
        self.0.port.join(group).map(Membership::as_raw).map_err(node_error)
    }

    fn join_reserved(&mut self, group: &str) -> Result<u32, Error> {
        self.0.port.join_reserved(group).map(Membership::as_raw).map_err(node_error)
    }

    fn leave(&mut self, membership: u32) {
        // It fails only if the port is fenced, which leaves all groups.
        let _ = self.0.port.leave(Membership::from_raw(membership));
    }

    fn members(&self, group: &str) -> Vec<Peer> {
        // Likewise, only if the ORB is about to end.
        let members = self.0.node.members_of(group).unwrap_or_default();
        members.into_iter().map(|it| peer_of(it.address)).collect()
    }
}

pub fn peer_of(Address { node, joined, port }: Address) -> Peer {
    Peer { node, joined, port }
}

pub fn address_of(Peer { node, joined, port }: Peer) -> Address {
    Address { node, joined, port }
}

/// The error for a request that the node refused.
pub fn node_error(error: hidra::Error) -> Error {
    let kind = match error {
        hidra::Error::Fenced | hidra::Error::DaemonGone => ErrorKind::Closed,
        hidra::Error::TooManyMembers => ErrorKind::Busy,
        hidra::Error::AlreadyInGroup(_) | hidra::Error::GroupDenied(_) => ErrorKind::AlreadyBound,
        _ => ErrorKind::Other,
    };
    Error::refused(kind, error)
}
