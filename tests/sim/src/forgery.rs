//! Live nodes under forged frames: real ones, changed and given a right checksum again. A forger can
//! break any guarantee, but must not make a node panic, spin or exceed its memory.

use fastrand::Rng;
use hidra_core::host::crc32c;
use hidra_core::transport::limits;
use hidra_core::uapi::GroupJoin;
use hidra_core::wire::{HEADER_BYTES, TAG_BYTES};

use crate::network::{Packet, Verdict};
use crate::port::{group_name, Port};
use crate::{Id, Setup, World, MS};

const NODES: Id = 3;
/// Where the header has the length.
const LENGTH: std::ops::Range<usize> = 1..3;

/// Runs one seed, and returns how many frames it forged.
pub fn run(seed: u64) -> u64 {
    let mut rng = Rng::with_seed(seed);
    let mut world = World::formed(Setup::new(NODES));
    world.hostile = true;
    // The forgery takes the frame's place, or a data segment would be ignored as a repetition.
    let mut rule_rng = rng.fork();
    world
        .network
        .rule(move |_| if rule_rng.u32(..10) == 0 { Verdict::Hold } else { Verdict::Pass });
    let (mut ports, mut forged) = (Vec::new(), 0);
    for _ in 0..300 {
        generate_traffic(&mut world, &mut ports, &mut rng);
        for _ in 0..10 {
            for packet in std::mem::take(&mut world.network.kept) {
                world.inject(Packet { bytes: forge(&packet.bytes, &mut rng).into(), ..packet });
                forged += 1;
            }
            world.run_for(rng.u64(..MS));
        }
        for id in 1..=NODES {
            let committed = world.transport(id, |transport, _| transport.committed_bytes());
            assert!(committed <= limits::INBOUND.node + limits::OUTBOUND.node, "seed {seed}");
        }
    }
    forged
}

/// Keeps every kind of frame flowing. Any call may fail.
fn generate_traffic(world: &mut World, ports: &mut Vec<Port>, rng: &mut Rng) {
    let id = rng.u32(1..=NODES);
    match (rng.u32(..60), rng.choice(&*ports).copied(), rng.choice(&*ports).copied()) {
        (0, ..) => {
            world.stop(id);
            let _ = world.try_start(id);
            world.run_for(world.lease());
        }
        (1..=4, Some(port), _) => {
            ports.retain(|&other| other != port);
            world.release(port);
        }
        (5..=10, Some(port), _) => {
            let mut join = GroupJoin { name: group_name(rng.u8(1..4)), flags: 0, membership: 0 };
            let _ = world.transport(port.node, |it, now| it.join(now, port.number, &mut join));
        }
        (11..=45, Some(from), Some(to)) => {
            let largest = [100, 3_000, 20_000][rng.usize(..3)];
            let _ = world.send(from, to, &[vec![0; rng.usize(..largest)], vec![1; 9]]);
            let _ = world.receive(to, 10_000);
        }
        _ if ports.len() < 6 => ports.extend(world.open(id, 0, 0)),
        _ => {}
    }
}

fn forge(frame: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut frame = frame[..frame.len() - TAG_BYTES].to_vec();
    for _ in 0..rng.u32(1..=3) {
        // The fields are at the front, and the bytes of messages behind them.
        let at = rng.usize(HEADER_BYTES..frame.len().min(HEADER_BYTES + 80));
        let field = at..frame.len().min(at + [1, 2, 4, 8][rng.usize(..4)]);
        match rng.u32(..6) {
            0 => frame[field].fill(0),
            1 => frame[field].fill(0xff),
            2 => rng.fill(&mut frame[field]),
            3 => frame.truncate(at + 1),
            _ => frame[at] = frame[at].wrapping_add(rng.u8(1..4)),
        }
    }
    let length = frame.len() + TAG_BYTES;
    frame[LENGTH].copy_from_slice(&(length as u16).to_be_bytes());
    frame.extend(crc32c(0, &frame).to_be_bytes());
    frame.resize(length, 0);
    frame
}
