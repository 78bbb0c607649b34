//! What a guest's kernel holds for itself.

use std::collections::BTreeMap;

use anyhow::{bail, Context, Result};

use crate::Node;

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct KernelMemory {
    /// The part of its heap that it cannot reclaim.
    pub heap: u64,
    /// All but what is free, is a cache, or belongs to programs.
    pub total: u64,
}

impl Node<'_> {
    /// What its guest's kernel holds now.
    pub fn kernel_memory(&self) -> Result<KernelMemory> {
        // Pages on a processor's own free list are missing from MemFree.
        let text = self.sh(r#"exec awk '/ kB$/; /count:/ { pages += $2 }
            END { print "Listed:", 4 * pages, "kB" }' /proc/meminfo /proc/zoneinfo"#)?;
        let bytes = |name: &str| -> Result<u64> {
            let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix(" kB"));
            Ok(rest.with_context(|| format!("no {name} in {text}"))?.trim().parse::<u64>()? << 10)
        };
        let others = ["MemFree:", "Listed:", "AnonPages:", "Cached:", "Buffers:", "SReclaimable:"];
        let others = others.into_iter().map(bytes).sum::<Result<u64>>()?;
        Ok(KernelMemory { heap: bytes("SUnreclaim:")?, total: bytes("MemTotal:")? - others })
    }

    /// The bytes of the objects in each slab cache. Without `slub_debug`, caches are merged, and
    /// the free objects that a processor keeps at hand count too.
    pub fn slab_caches(&self) -> Result<BTreeMap<String, u64>> {
        let cache = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
            [name, live, _, size, ..] => {
                Ok((name.to_owned(), live.parse::<u64>()? * size.parse::<u64>()?))
            }
            _ => bail!("/proc/slabinfo has the line {line:?}"),
        };
        self.sh("exec cat /proc/slabinfo")?.lines().skip(2).map(cache).collect()
    }
}
