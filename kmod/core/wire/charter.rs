//! Charters, as messages and the state file carry them.

use super::codec::struct_fields;
use super::{Field, Malformed, Reader, Writer};
use crate::charter::{Charter, CharterState, CharterTag, Revision};
use crate::config::{NodeConfig, Timing};
use crate::node::{NodeSet, MAX_NODES};

/// The size of the largest charter.
pub const CHARTER_BYTES: usize = 53 + MAX_NODES;

/// The heartbeat, lease, watchdog, tie-breaker, nodes and witnesses, and then each node's votes.
impl Field<'_> for Charter {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.put(&self.timing.heartbeat());
        writer.put(&self.timing.lease());
        writer.put(&self.watchdog_ms);
        writer.put(&self.tie_breaker);
        writer.put(&self.nodes);
        writer.put(&self.witnesses);
        self.nodes.into_iter().for_each(|id| writer.put(&self.votes[id]));
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let timing = Timing::new(reader.get()?, reader.get()?).or(Err(Malformed))?;
        let (watchdog_ms, tie_breaker) = (reader.get()?, reader.get()?);
        let (nodes, witnesses): (NodeSet, NodeSet) = (reader.get()?, reader.get()?);
        let node_config = |(id, &votes)| NodeConfig { id, votes, witness: witnesses.contains(id) };
        let node_configs =
            nodes.into_iter().zip(reader.bytes(nodes.len() as usize)?).map(node_config);
        let charter = Self::new(timing, watchdog_ms, tie_breaker, node_configs).ok();
        charter.filter(|_| nodes.covers(witnesses)).ok_or(Malformed)
    }
}

impl Field<'_> for Revision {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.put(&self.generation);
        writer.put(&self.charter);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self::new(reader.get()?, reader.get()?))
    }
}

/// The current revision and a flag. If that is set, the pending one and whether the node is bound.
impl Field<'_> for CharterState {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.put(&self.current);
        writer.put(&self.pending.is_some());
        if let Some(next) = &self.pending {
            writer.put(next);
            writer.put(&self.bound);
        }
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut charters = Self { current: reader.get()?, pending: None, bound: false };
        if reader.get()? {
            if charters.pending.insert(reader.get()?).generation <= charters.current.generation {
                return Err(Malformed);
            }
            charters.bound = reader.get()?;
        }
        Ok(charters)
    }
}

struct_fields! {
    CharterTag { digest, settled }
}
