//! Whether the kernels' memory stays flat. It is read between rounds, when no port is open.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{ensure, Result};
use hidra_guest_tests::{Cluster, KernelMemory};

/// A shorter boot says nothing about a trend.
const FEWEST_SAMPLES: usize = 16;
/// What the allocators' own caches may add over a boot.
const HEAP_SLACK: i64 = 512 << 10;
const TOTAL_SLACK: i64 = 2 << 20;
/// The summary names the slab caches that grew by as much.
const NOTABLE_GROWTH: i64 = 1 << 10;

/// The samples of one guest between two losses of power.
#[derive(Default)]
struct Boot {
    guest: usize,
    began: Duration,
    ended: Duration,
    samples: Vec<KernelMemory>,
    caches: Vec<BTreeMap<String, u64>>,
}

#[derive(Default)]
pub struct Growth {
    boots: BTreeMap<(usize, String), Boot>,
}

impl Growth {
    pub fn sample(&mut self, cluster: &Cluster, now: Duration) -> Result<()> {
        for node in cluster.nodes() {
            let id =
                node.sh("echo 3 >/proc/sys/vm/drop_caches; cat /proc/sys/kernel/random/boot_id")?;
            let fresh = Boot { guest: node.id, began: now, ..Boot::default() };
            let boot = self.boots.entry((node.id, id)).or_insert(fresh);
            boot.ended = now;
            boot.samples.push(node.kernel_memory()?);
            boot.caches.push(node.slab_caches()?);
        }
        Ok(())
    }

    pub fn print(&self) {
        if self.long_boots().next().is_none() {
            return println!(
                "Memory is not judged: no guest stayed up for {FEWEST_SAMPLES} rounds."
            );
        }
        println!("The least kernel memory in each quarter of a long boot, in KiB:");
        for boot in self.long_boots() {
            let [heap, total] = boot.floors().map(|floors| floors.map(|bytes| bytes >> 10));
            let (began, ended) = (boot.began.as_secs(), boot.ended.as_secs());
            println!("  guest {}, {began} to {ended} s: heap {heap:?}, all {total:?}", boot.guest);
            boot.print_caches();
        }
    }

    pub fn verdict(&self) -> Result<()> {
        self.long_boots().try_for_each(Boot::verdict)
    }

    fn long_boots(&self) -> impl Iterator<Item = &Boot> {
        self.boots.values().filter(|boot| boot.samples.len() >= FEWEST_SAMPLES)
    }
}

impl Boot {
    /// Of the heap and of the total.
    fn floors(&self) -> [[i64; 4]; 2] {
        [floors(&self.samples, |it| it.heap), floors(&self.samples, |it| it.total)]
    }

    fn print_caches(&self) {
        let objects = floors(&self.caches, |it| it.values().sum());
        println!("    live objects {:?}", objects.map(|bytes| bytes >> 10));
        for name in self.caches.last().into_iter().flat_map(BTreeMap::keys) {
            let cache = floors(&self.caches, |it| it.get(name).copied().unwrap_or(0));
            if cache[3] - cache[1] >= NOTABLE_GROWTH {
                println!("      {name} {:?}", cache.map(|bytes| bytes >> 10));
            }
        }
    }

    /// The first quarter is left out, since caches fill in it.
    fn verdict(&self) -> Result<()> {
        for ([_, early, _, late], slack) in self.floors().into_iter().zip([HEAP_SLACK, TOTAL_SLACK])
        {
            let growth = late - early;
            ensure!(growth <= slack, "guest {}'s kernel grew by {} KiB", self.guest, growth >> 10);
        }
        Ok(())
    }
}

/// The least of each quarter. A leak lifts it, and a burst does not.
fn floors<T>(samples: &[T], measure: impl Fn(&T) -> u64) -> [i64; 4] {
    [0, 1, 2, 3].map(|index| {
        let quarter = &samples[index * samples.len() / 4..(index + 1) * samples.len() / 4];
        quarter.iter().map(&measure).min().unwrap_or_default() as i64
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_flat(sample: impl Fn(u64) -> (u64, u64)) -> bool {
        let samples = (0..100).map(sample).map(|(heap, total)| KernelMemory { heap, total });
        Boot { samples: samples.collect(), ..Boot::default() }.verdict().is_ok()
    }

    #[test]
    fn a_leak_is_told_from_a_warm_up_and_from_bursts() {
        assert!(is_flat(|round| (round.min(20) << 20, (round % 7) << 24)));
        assert!(!is_flat(|round| (round << 14, 0)));
        assert!(!is_flat(|round| (0, (round << 16) + ((round % 5) << 24))));
    }
}
