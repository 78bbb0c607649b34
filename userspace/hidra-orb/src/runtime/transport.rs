//! The client crate's ports, in the broker's terms.

use hidra::{Address, Message, Port, Wait};
use hidra_orb_core::{Peer, Refusal, Transport};

use crate::{Error, ErrorKind};

pub struct Wire<'a>(pub &'a Port);

impl Transport for Wire<'_> {
    fn view(&self) -> u32 {
        self.0.lease().map_or(0, |lease| lease.view)
    }

    fn send(&mut self, to: Peer, messages: &[&[u8]]) -> Result<usize, Refusal> {
        let messages = Vec::from_iter(messages.iter().map(|it| Message::new(address_of(to), it)));
        self.0.send_many(&messages, Wait::Never).map_err(|error| match error {
            hidra::Error::TimedOut => Refusal::Blocked,
            hidra::Error::Unreachable(_) | hidra::Error::UnknownNode(_) => Refusal::Absent,
            hidra::Error::PortClosed(_) => Refusal::Closed,
            _ => Refusal::Other,
        })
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
        _ => ErrorKind::Other,
    };
    Error::refused(kind, error)
}
