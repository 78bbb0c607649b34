//! What a guest's kernel holds for itself.

use anyhow::{Context, Result};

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
}
