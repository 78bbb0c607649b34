//! A member that holds the keys and breaks the protocol. No guarantee holds against it, but it must
//! not make another node panic, spin or exceed its memory.

use std::collections::BTreeMap;

use hidra_core::node::NodeId;
use hidra_core::wire::data::{Record, Segment};
use hidra_core::wire::{Plane, Reader};

use crate::cluster::{Cluster, Frame};
use crate::input::Input;

/// Sorts frames by their message, or by their first record.
pub type Kind = u8;

const FIRST_DATA_KIND: Kind = 19;
const KINDS: usize = 37;
/// The fields are at the front of a body, and padding or the bytes of messages behind them.
const FIELD_BYTES: usize = 200;

#[derive(Default)]
pub struct Forger {
    /// The latest frame of each kind.
    pub samples: BTreeMap<Kind, Frame>,
    /// How to change the next frame of a kind. A copy that came after the real one would be ignored.
    pending: BTreeMap<Kind, Vec<u8>>,
    pub forged: u64,
}

impl Forger {
    pub fn intercept(&mut self, frame: &mut Frame) {
        let kind = kind_of(frame);
        self.samples.insert(kind, frame.clone());
        if let Some(changes) = self.pending.remove(&kind) {
            self.change(frame, &mut Input(&changes));
        }
    }

    fn change(&mut self, Frame { body, .. }: &mut Frame, input: &mut Input<'_>) {
        self.forged += 1;
        let fields = body.len().min(FIELD_BYTES);
        input.distort(&mut body[..fields]);
        if input.below(4) == 3 {
            body.truncate(input.below(fields + 1));
        }
        if input.below(4) == 3 {
            let count = input.byte();
            body.extend(input.take(count.into()));
        }
    }
}

/// Forges one frame, now or when its time comes.
pub fn act(cluster: &mut Cluster, input: &mut Input<'_>) {
    let (choice, kind) = (input.below(4), input.below(KINDS) as Kind);
    let forger = &mut cluster.forger;
    if choice < 2 {
        let count = input.below(64);
        forger.pending.insert(kind, input.take(count).to_vec());
        return;
    }
    let Some((_, frame)) = forger.samples.range(kind..).next() else { return };
    let mut frame = frame.clone();
    forger.change(&mut frame, input);
    if choice == 2 {
        return cluster.deliver(&frame);
    }
    // From another node, or from a run or an id that is not there.
    frame.from = input.below(cluster.nodes.len());
    (frame.to, frame.recipient) = (input.below(cluster.nodes.len()), None);
    let honest = cluster.nodes[frame.from].session_params();
    let mut false_name = honest.clone();
    false_name.me.id = NodeId::new(input.pick(&[0, 0, 4, 128])).unwrap_or(honest.me.id);
    input.distort(&mut false_name.me.incarnation);
    false_name.session[11] = input.pick(&[0, 0, 1, 2]);
    cluster.nodes[frame.from].impersonate(&false_name);
    cluster.deliver(&frame);
    cluster.nodes[frame.from].impersonate(&honest);
}

fn kind_of(frame: &Frame) -> Kind {
    if frame.plane == Plane::Control {
        return frame.body[0];
    }
    let segment: Segment<'_> = Reader(&frame.body).get().expect("a node sends what it can read");
    FIRST_DATA_KIND
        + match segment.payload.map(|payload| Reader(payload.records).get::<Record<'_>>()) {
            Some(Ok(record @ Record::Group { notice, .. })) => record.tag() + notice.tag(),
            Some(Ok(record)) => record.tag(),
            _ => 0,
        }
}
