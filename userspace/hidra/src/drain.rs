//! Letting a node's services stop in good order before it goes down.

use hidra_uapi as uapi;

use crate::{Delivery, Endpoint, Error, Inbox, Port, PortOptions, Result, Wait};

/// While this lives, every port that [yields](PortOptions::yields) is asked to close, and no new one
/// opens. Take the node [down](crate::Node::down) before dropping it, or the services start again.
#[derive(Debug)]
pub struct Drain(Option<Port>);

impl Drain {
    /// Starts to drain the node at `endpoint`. Needs `CAP_NET_ADMIN`.
    pub fn begin_at(endpoint: &Endpoint) -> Result<Self> {
        let options = PortOptions::default().reserve().with(uapi::PORT_DRAINS);
        match Port::open_at(endpoint, options) {
            Ok(port) => Ok(Self(Some(port))),
            // Such a node has no port that yields.
            Err(Error::NotMember | Error::Witness | Error::Unsupported(_)) => Ok(Self(None)),
            Err(Error::PortDenied) => Err(Error::NotPermitted("take the node down")),
            Err(error) => Err(error),
        }
    }

    /// Says whether all those ports have ended, once they have or `wait` is over.
    pub fn wait(&self, wait: Wait) -> Result<bool> {
        let Some(port) = &self.0 else { return Ok(true) };
        match port.receive(&mut Inbox::default(), wait) {
            Ok(mut deliveries) => {
                Ok(deliveries.any(|it| matches!(it, Delivery::Drained | Delivery::Fenced { .. })))
            }
            Err(Error::Fenced) => Ok(true),
            Err(Error::TimedOut) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
