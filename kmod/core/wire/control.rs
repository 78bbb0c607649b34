//! The membership monitor's messages. The first nine are HMM's own.

use super::codec::{struct_fields, tagged_enum};
use super::{Field, Malformed, Reader, ValueRef, Writer};
use crate::charter::CharterState;
use crate::node::{Identity, NodeId, NodeSet, PerNode};
use crate::time::{Instant, Span};
use crate::uapi;
use crate::view::{Ballot, Cause, MemberEntry, View};

tagged_enum! {
    /// What one monitor says to another. In a frame, the sender's `CharterTag` follows it.
    #[derive(Clone, Copy, Debug)]
    pub enum Message<'a> {
        /// The sender has no view. It has promised up to `round`, counts toward a quorum if
        /// `voter`, and has had a JOIN answered by each node in `reached`.
        1 => Join { round: u32, voter: bool, reached: NodeSet },
        /// The sender asks for promises.
        2 => Change { ballot: Ballot },
        /// The sender promises `ballot`, and has given up its lease. `last` is the newest view
        /// that it accepted, and `joined` its claim to an unbroken membership, or 0.
        3 => Alive { ballot: Ballot, voter: bool, joined: u32, hold: Hold, last: ViewRef<'a> },
        /// The beginner hands a view to its master, who may commit it after `wait`.
        4 => SetMem { wait: Span, view: ViewRef<'a> },
        /// The master asks the members to accept a view.
        5 => NewMem { view: ViewRef<'a> },
        /// The view is committed, and the cluster is at this step.
        6 => Step { ballot: Ballot, barrier: Barrier },
        /// The sender has done all before `next_step`, and has the view on disk if `durable`.
        7 => EndS { ballot: Ballot, next_step: u16, durable: bool },
        /// The sender has done all its steps.
        8 => EndP { ballot: Ballot },
        /// A heartbeat to the upper neighbour on the ring.
        9 => Ping { ballot: Ballot },
        /// The master's heartbeat, sent at `stamp` on its clock. Each member may serve until
        /// `remaining` after its own entry in `echoes`. It repeats STEP.
        10 => Lease {
            ballot: Ballot,
            barrier: Barrier,
            stamp: Instant,
            remaining: Span,
            echoes: Table<'a, Instant>,
        },
        /// The answer to the LEASE of `master_stamp`, sent at `stamp` on the slave's clock. It
        /// repeats ENDS or ENDP, and names a `suspect` that the slave cannot reach.
        11 => Echo {
            ballot: Ballot,
            master_stamp: Instant,
            stamp: Instant,
            next_step: u16,
            suspect: Option<NodeId>,
        },
        /// A member's answer to JOIN.
        12 => Here { view: u32, members: NodeSet },
        /// The answer to a CHANGE that came too late: the sender has promised `round`.
        13 => Outbid { ballot: Ballot, round: u32 },
        /// The sender, whose latest view was `view`, has stopped serving for good. Unless it is
        /// `orderly`, its watchdog will reset it.
        14 => Goodbye { view: u32, orderly: bool },
        /// The node that asked to join as `impostor` has the id of a running member.
        15 => Refuse { impostor: Identity },
        /// The sender's charters, with the numbers of the last views that it accepted and
        /// installed.
        16 => Charter { accepted: u32, installed: u32, charters: ValueRef<'a, CharterState> },
        /// Like LEASE, for a view that waits for a disk. It keeps its members in, and no more.
        19 => Extend {
            ballot: Ballot,
            stamp: Instant,
            remaining: Span,
            echoes: Table<'a, Instant>,
        },
        /// The answer to EXTEND, like ECHO.
        20 => Extended { ballot: Ballot, master_stamp: Instant, stamp: Instant },
        /// The master's answer to the JOIN of a node in quarantine, for the `CAUSE_*` in `reason`.
        21 => Barred { reason: u8, remaining: Span },
    }
}

impl Message<'_> {
    /// The first wire version that has it. The protocol is safe without the later ones.
    pub fn version(&self) -> u8 {
        match self {
            Self::Extend { .. } | Self::Extended { .. } | Self::Barred { .. } => 2,
            _ => 1,
        }
    }
}

/// How long leases that a node acknowledged may still run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    /// The view that granted them.
    pub view: u32,
    /// That view's members.
    pub holders: NodeSet,
    /// The time until all of them have ended.
    pub remaining: Span,
}

/// How far the cluster has come through a view's steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Barrier {
    /// The step to run. All nodes have finished every earlier one. Step 0 has no work.
    pub step: u16,
    /// The node that finished the previous step last.
    pub slowest: Option<NodeId>,
}

impl Barrier {
    /// Where a view starts.
    pub const COMMITTED: Self = Self { step: 0, slowest: None };
    /// The step after all others, at which service starts.
    pub const OPEN: u16 = u16::MAX;
}

/// A [`View`] in a message. It borrows, since a view is too large for a kernel stack to spare.
#[derive(Clone, Copy, Debug)]
pub struct ViewRef<'a> {
    /// The view's ballot.
    pub ballot: Ballot,
    /// Why it was formed.
    pub cause: Cause,
    /// Its members.
    pub entries: Table<'a, MemberEntry>,
}

impl<'a> ViewRef<'a> {
    /// Borrows `view`.
    pub fn of(view: &'a View) -> Self {
        Self {
            ballot: view.ballot,
            cause: view.cause,
            entries: Table::of(view.members, &view.entries),
        }
    }

    /// The master: the member with the lowest id.
    pub fn master(&self) -> Option<Identity> {
        let id = self.entries.nodes.first()?;
        Some(Identity { id, incarnation: self.entries.get(id)?.incarnation })
    }

    /// Whether this very run of a node is a member.
    pub fn lists(&self, node: Identity) -> bool {
        self.entries.get(node.id).is_some_and(|entry| entry.incarnation == node.incarnation)
    }

    /// Overwrites `view` with this one.
    pub fn copy_to(&self, view: &mut View) {
        (view.ballot, view.cause, view.members) = (self.ballot, self.cause, self.entries.nodes);
        view.entries.fill(MemberEntry::default());
        for id in view.members {
            view.entries[id] = self.entries.get(id).unwrap_or_default();
        }
    }
}

/// A set of nodes, and then eight bytes for each, by rising id.
#[derive(Clone, Copy, Debug)]
pub struct Table<'a, T> {
    /// The nodes that have an entry.
    pub nodes: NodeSet,
    entries: Entries<'a, T>,
}

#[derive(Clone, Copy, Debug)]
enum Entries<'a, T> {
    Memory(&'a PerNode<T>),
    Wire(&'a [u8]),
}

impl<'a, T: Field<'a> + Copy> Table<'a, T> {
    const ENTRY_BYTES: usize = 8;

    /// The entries of `nodes` in `values`.
    pub fn of(nodes: NodeSet, values: &'a PerNode<T>) -> Self {
        Self { nodes, entries: Entries::Memory(values) }
    }

    /// The entry of `id`.
    pub fn get(&self, id: NodeId) -> Option<T> {
        match self.entries {
            _ if !self.nodes.contains(id) => None,
            Entries::Memory(values) => Some(values[id]),
            Entries::Wire(bytes) => {
                let offset = Self::bytes_for(self.nodes.below(id));
                Reader(bytes.get(offset..)?).get().ok()
            }
        }
    }

    fn bytes_for(nodes: NodeSet) -> usize {
        Self::ENTRY_BYTES.saturating_mul(nodes.len() as usize)
    }
}

impl<'a, T: Field<'a> + Copy> Field<'a> for Table<'a, T> {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.put(&self.nodes);
        for entry in self.nodes.into_iter().filter_map(|id| self.get(id)) {
            writer.put(&entry);
        }
    }

    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let nodes = reader.get()?;
        let entries = Entries::Wire(reader.bytes(Self::bytes_for(nodes))?);
        Ok(Self { nodes, entries })
    }
}

impl<'a> Field<'a> for ViewRef<'a> {
    fn write(&self, writer: &mut Writer<'_>) {
        writer.put(&self.ballot);
        writer.put(&self.cause);
        writer.put(&self.entries);
    }

    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(Self { ballot: reader.get()?, cause: reader.get()?, entries: reader.get()? })
    }
}

struct_fields! {
    Ballot { round, beginner }
    Barrier { step, slowest }
    Hold { view, holders, remaining }
    MemberEntry { incarnation, joined }
}

impl Cause {
    /// The cause's code and the nodes that it names, as the wire and the ABI write them.
    pub fn parts(self) -> (u32, Option<NodeId>, Option<NodeId>) {
        match self {
            Self::Formed => (uapi::CAUSE_FORMED, None, None),
            Self::Join(id) => (uapi::CAUSE_JOIN, Some(id), None),
            Self::Silence(id) => (uapi::CAUSE_SILENCE, Some(id), None),
            Self::Goodbye(id) => (uapi::CAUSE_GOODBYE, Some(id), None),
            Self::Resync(id) => (uapi::CAUSE_RESYNC, Some(id), None),
            Self::BrokenLink { evicted, kept } => {
                (uapi::CAUSE_BROKEN_LINK, Some(evicted), Some(kept))
            }
            Self::Charter => (uapi::CAUSE_CHARTER, None, None),
        }
    }
}

impl Field<'_> for Cause {
    fn write(&self, writer: &mut Writer<'_>) {
        let (code, first, second) = self.parts();
        writer.put(&(code as u8));
        writer.put(&first);
        writer.put(&second);
    }

    fn read(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        match (u32::from(reader.get::<u8>()?), reader.get()?, reader.get()?) {
            (uapi::CAUSE_FORMED, None, None) => Ok(Self::Formed),
            (uapi::CAUSE_JOIN, Some(id), None) => Ok(Self::Join(id)),
            (uapi::CAUSE_SILENCE, Some(id), None) => Ok(Self::Silence(id)),
            (uapi::CAUSE_GOODBYE, Some(id), None) => Ok(Self::Goodbye(id)),
            (uapi::CAUSE_RESYNC, Some(id), None) => Ok(Self::Resync(id)),
            (uapi::CAUSE_BROKEN_LINK, Some(evicted), Some(kept)) => {
                Ok(Self::BrokenLink { evicted, kept })
            }
            (uapi::CAUSE_CHARTER, None, None) => Ok(Self::Charter),
            _ => Err(Malformed),
        }
    }
}
