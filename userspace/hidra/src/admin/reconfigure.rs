//! Changing the charter of a running cluster.

use hidra_uapi as uapi;
use nix::errno::Errno;

use crate::config::Config;
use crate::{Error, Node, Result, State};

pub fn check_fit(node: &Node, config: &Config) -> Result<()> {
    let (backend, status) = (node.version()?.backend, node.status()?);
    if status.state == State::Down {
        Err(Error::NodeDown)
    } else if status.cluster != config.name() {
        Err(Error::OtherCluster { running: status.cluster, configured: config.name().into() })
    } else if backend != config.backend() {
        Err(Error::WrongBackend(backend))
    } else if status.link_count != config.link_count() {
        Err(Error::LinkCount { running: status.link_count, configured: config.link_count() })
    } else {
        match (status.key_count, config.key_file()) {
            (0, Some(_)) => Err(Error::NoKeys),
            (1.., None) => Err(Error::HasKeys),
            _ => Ok(()),
        }
    }
}

pub fn propose(node: &Node, config: &Config, flags: u32) -> Result<()> {
    check_fit(node, config)?;
    let mut request = uapi::Reconfigure { flags, ..config.to_reconfigure() };
    let Err(errno) = node.handle.reconfigure(&mut request, &config.node_list()) else {
        return Ok(());
    };
    Err(match errno {
        Errno::EINVAL => Error::ConfigRefused,
        Errno::EAFNOSUPPORT => Error::WrongBackend(config.backend()),
        Errno::EADDRNOTAVAIL => Error::OwnAddressChanged,
        Errno::ENETDOWN if node.status()?.state == State::Down => Error::NodeDown,
        Errno::ENETDOWN => Error::NoLease,
        Errno::ESTALE => Error::OlderCharter,
        Errno::EINPROGRESS => Error::ChangeUnderWay,
        Errno::EDEADLK => Error::NoQuorumLeft { members: node.status()?.member_ids() },
        Errno::EBUSY => Error::WitnessChange(request.node),
        Errno::ENOLCK => Error::MemberWithoutWatchdog(request.node),
        _ => Error::general("change the charter", errno),
    })
}
