//! A port whose deliveries are taken one at a time.

use std::collections::VecDeque;
use std::ops::Deref;

use anyhow::{bail, Result};
use hidra::{Address, Delivery, Error, Gone, Inbox, Port, Wait};

use crate::PATIENTLY;

/// A [`Delivery`] that owns its bytes. A group's change has the port concerned, and its stamp.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Got {
    Message(Address, Vec<u8>),
    Gone(Address, Gone),
    Joined(Address, u64),
    Left(Address, u64, Gone),
    Fenced(Gone),
}

impl From<Delivery<'_>> for Got {
    fn from(delivery: Delivery) -> Self {
        match delivery {
            Delivery::Message { from, bytes } => Self::Message(from, bytes.into()),
            Delivery::Gone { address, reason } => Self::Gone(address, reason),
            Delivery::Joined { address, stamp, .. } => Self::Joined(address, stamp),
            Delivery::Left { address, stamp, reason, .. } => Self::Left(address, stamp, reason),
            Delivery::Fenced { reason } => Self::Fenced(reason),
            unknown => panic!("the suite does not know {unknown:?}"),
        }
    }
}

/// A port, and what it has received but not yet handed out.
pub struct Mailbox {
    port: Port,
    inbox: Inbox,
    unread: VecDeque<Got>,
}

impl Mailbox {
    pub(crate) fn new(port: Port) -> Self {
        Self { port, inbox: Inbox::default(), unread: VecDeque::new() }
    }

    /// Waits for the next delivery.
    pub fn take(&mut self) -> Result<Got> {
        while self.unread.is_empty() {
            self.unread.extend(self.port.receive(&mut self.inbox, PATIENTLY)?.map(Got::from));
        }
        Ok(self.unread.remove(0).expect("it is not empty"))
    }

    /// Waits for the next delivery, which must be this message.
    pub fn expect(&mut self, from: Address, bytes: &[u8]) -> Result<()> {
        match self.take()? {
            Got::Message(sender, got) if sender == from && got == bytes => Ok(()),
            Got::Message(sender, got) => {
                bail!("{} other bytes from {sender}, not {} from {from}", got.len(), bytes.len())
            }
            other => bail!("{other:?}, not a message from {from}"),
        }
    }

    /// Whether no delivery waits.
    pub fn is_empty(&mut self) -> bool {
        self.unread.is_empty()
            && matches!(self.port.receive(&mut self.inbox, Wait::Never), Err(Error::TimedOut))
    }
}

impl Deref for Mailbox {
    type Target = Port;

    fn deref(&self) -> &Port {
        &self.port
    }
}
