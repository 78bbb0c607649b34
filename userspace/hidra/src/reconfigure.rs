//! Changing the charter of a running cluster.

use hidra_uapi as uapi;
use nix::errno::Errno;

use crate::config::Config;
use crate::{Error, Node, NodeSet, Result, State};

impl Node {
    /// Checks that `config` is for this running node's cluster, and changes nothing that only
    /// [`up`](Self::up) can: the kind of address, the number of links, or whether there are keys.
    pub fn check_fit(&self, config: &Config) -> Result<()> {
        let (backend, status) = (self.version()?.backend, self.status()?);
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

    /// Gives this node the others' addresses, and proposes the configuration's charter if it is
    /// not the one in force. It does not wait: the change is over once
    /// [`charter_pending`](crate::Status::charter_pending) is false, and it took effect if
    /// [`charter_differs`](crate::Status::charter_differs) is too. A refusal changes nothing.
    /// A charter that the cluster has moved on from is refused. Needs `CAP_NET_ADMIN`.
    pub fn reconfigure(&self, config: &Config) -> Result<()> {
        self.propose(config, uapi::RECONFIGURE_FORWARD_ONLY)
    }

    /// Like [`reconfigure`](Self::reconfigure), for an operator who means to go back.
    pub fn revert(&self, config: &Config) -> Result<()> {
        self.propose(config, 0)
    }

    fn propose(&self, config: &Config, flags: u32) -> Result<()> {
        self.check_fit(config)?;
        let mut request = uapi::Reconfigure { flags, ..config.to_reconfigure() };
        let Err(errno) = self.handle.reconfigure(&mut request, &config.roster()) else {
            return Ok(());
        };
        Err(match errno {
            Errno::EINVAL => Error::ConfigRefused,
            Errno::EAFNOSUPPORT => Error::WrongBackend(self.handle.backend()),
            Errno::EADDRNOTAVAIL => Error::OwnAddressChanged,
            Errno::ENETDOWN if self.status()?.state == State::Down => Error::NodeDown,
            Errno::ENETDOWN => Error::NoLease,
            Errno::ESTALE => Error::OlderCharter,
            Errno::EINPROGRESS => Error::ChangeUnderWay,
            Errno::EDEADLK => Error::NoQuorumLeft { members: self.status()?.member_ids() },
            Errno::EBUSY => Error::WitnessChange(request.node),
            Errno::ENOLCK => Error::MemberWithoutWatchdog(request.node),
            _ => Error::general("change the charter", errno),
        })
    }

    /// Cuts the charter down to `survivors`, without a quorum. The caller vouches that all other
    /// nodes have stopped; if they have not, the cluster splits. Needs `CAP_NET_ADMIN`.
    pub fn force_quorum(&self, survivors: NodeSet) -> Result<()> {
        let request = uapi::ForceQuorum { survivors: survivors.to_abi(), flags: 0, reserved: 0 };
        match self.handle.call(request) {
            Ok(_) => Ok(()),
            Err(Errno::EINVAL) => {
                let status = self.status()?;
                Err(Error::BadSurvivors { node: status.node, configured: status.configured })
            }
            Err(Errno::ENETDOWN) => Err(Error::NodeDown),
            Err(Errno::EAGAIN) => Err(Error::TooSoonToForce),
            Err(Errno::EISCONN) => Err(Error::ViewExists),
            Err(errno) => Err(Error::general("force a quorum", errno)),
        }
    }
}
