//! The flags of `serve` that the whole store must know.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use hidra_kv::Member;
use hidra_orb::{Options, Orb};

use crate::Target;

/// Kubernetes compacts every five minutes, and this is meant to last longer.
const LISTENER_HISTORY_BYTES: u64 = 256 << 20;
/// A replica says that it serves without waiting longer than this for the others.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(1);

pub struct Settings {
    pub target: Target,
    /// Without a listener it has no URL.
    pub member: Member,
    pub history: Option<u64>,
}

impl Settings {
    /// If the store cannot take them now, a thread keeps trying.
    pub fn publish(self) -> Result<()> {
        if self.try_to_publish().is_err() {
            let persist = move || {
                while self.try_to_publish().is_err() {
                    thread::sleep(RETRY);
                }
            };
            thread::Builder::new().name("settings".into()).spawn(persist)?;
        }
        Ok(())
    }

    fn try_to_publish(&self) -> Result<()> {
        let orb = Orb::open_with(Options::default().timeout(PATIENCE).service())?;
        let store: hidra_kv::StoreRef = orb.resolve(&self.target.store)?;
        let listens = !self.member.urls.is_empty();
        if let Some(size) = self.history.or(listens.then_some(LISTENER_HISTORY_BYTES)) {
            store.keep_history(size, self.history.is_none())?;
        }
        let listed = store.summarize()?.members.into_iter().find(|it| it.node == self.member.node);
        if listed.as_ref() != listens.then_some(&self.member) {
            store.announce(&self.member)?;
        }
        Ok(())
    }
}
