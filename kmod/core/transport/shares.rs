//! How users share what a node has only so much of.
//!
//! A user may take half of what the other users have left, so a newcomer always finds some. An
//! administrator could stop the node anyway, and may take all. Ports and group memberships also
//! have a reserve, which is shared likewise but only among those who ask for it. So a service can
//! come back although its clients, who may run as its own user, have taken all that they could.

use super::Caller;
use crate::errno::Errno;
use crate::map::Map;

/// How much more `caller` may take of `limit`, if all users hold `total` and it holds `own`. That
/// is asked only when it matters.
pub(super) fn room(
    caller: Caller,
    limit: usize,
    total: usize,
    wanted: usize,
    own: impl FnOnce() -> usize,
) -> usize {
    let free = limit.saturating_sub(total);
    let least = free.saturating_sub(total) / 2;
    match caller.is_admin {
        true => free,
        false if least >= wanted => least,
        false => free.saturating_sub(own()) / 2,
    }
}

/// Where one port or membership is counted.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    uid: u32,
    pool: Pool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Pool {
    Common,
    Reserve,
}

/// The sizes of the two pools.
#[derive(Clone, Copy)]
pub(super) struct PoolSizes {
    pub(super) common: usize,
    pub(super) reserve: usize,
}

/// How many of one thing each user holds.
#[derive(Default)]
pub(super) struct Shares {
    held: Map<(u32, Pool), usize>,
    common: usize,
    reserve: usize,
}

impl Shares {
    /// Finds room for one more, and makes sure that [`Self::take`] succeeds.
    pub(super) fn claim(
        &mut self,
        caller: Caller,
        sizes: PoolSizes,
        may_use_reserve: bool,
    ) -> Result<Claim, Errno> {
        self.held.reserve(1)?;
        let reserve = if may_use_reserve { sizes.reserve } else { 0 };
        [(Pool::Common, sizes.common, self.common), (Pool::Reserve, reserve, self.reserve)]
            .into_iter()
            .find(|&(pool, limit, total)| {
                let own = || self.held.get((caller.uid, pool)).copied().unwrap_or(0);
                room(caller, limit, total, 1, own) > 0
            })
            .map(|(pool, ..)| Claim { uid: caller.uid, pool })
            .ok_or(Errno::Full)
    }

    pub(super) fn take(&mut self, claim: Claim) {
        self.adjust(claim, |count| count.saturating_add(1));
    }

    pub(super) fn give_back(&mut self, claim: Claim) {
        self.adjust(claim, |count| count.saturating_sub(1));
    }

    fn adjust(&mut self, Claim { uid, pool }: Claim, change: impl Fn(usize) -> usize) {
        let total = if pool == Pool::Common { &mut self.common } else { &mut self.reserve };
        *total = change(*total);
        if let held @ 1.. = change(self.held.remove((uid, pool)).unwrap_or(0)) {
            // It cannot fail: the entry has just been removed, or `claim` reserved the room.
            let _ = self.held.insert((uid, pool), held);
        }
    }
}
