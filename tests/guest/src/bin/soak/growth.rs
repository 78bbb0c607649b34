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

/// The samples of one guest between two losses of power.
struct Boot {
    guest: usize,
    began: Duration,
    ended: Duration,
    samples: Vec<KernelMemory>,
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
            let fresh = Boot { guest: node.id, began: now, ended: now, samples: Vec::new() };
            let boot = self.boots.entry((node.id, id)).or_insert(fresh);
            boot.ended = now;
            boot.samples.push(node.kernel_memory()?);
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
    /// Of the heap and of the total, by quarter. A leak lifts the floor, and a burst does not.
    fn floors(&self) -> [[i64; 4]; 2] {
        let length = self.samples.len();
        let measures: [fn(&KernelMemory) -> u64; 2] = [|it| it.heap, |it| it.total];
        measures.map(|measure| {
            [0, 1, 2, 3].map(|index| {
                let quarter = &self.samples[index * length / 4..(index + 1) * length / 4];
                quarter.iter().map(measure).min().unwrap_or_default() as i64
            })
        })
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

#[cfg(test)]
mod tests {
    use super::*;

    fn is_flat(sample: impl Fn(u64) -> (u64, u64)) -> bool {
        let samples = (0..100).map(sample).map(|(heap, total)| KernelMemory { heap, total });
        let (began, ended) = Default::default();
        Boot { guest: 1, began, ended, samples: samples.collect() }.verdict().is_ok()
    }

    #[test]
    fn a_leak_is_told_from_a_warm_up_and_from_bursts() {
        assert!(is_flat(|round| (round.min(20) << 20, (round % 7) << 24)));
        assert!(!is_flat(|round| (round << 14, 0)));
        assert!(!is_flat(|round| (0, (round << 16) + ((round % 5) << 24))));
    }
}
