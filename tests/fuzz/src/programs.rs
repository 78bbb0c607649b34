//! The requests on steps, events and ports.

use hidra_core::errno::Errno;
use hidra_core::host::List;
use hidra_core::membership::Owner;
use hidra_core::transport::{self, Caller, Memory, Shared};
use hidra_core::uapi::{
    self, Address, Delivery, GroupJoin, GroupLeave, Outgoing, PortCheckIn, PortClose, PortOpen,
    PortReceive, PortWatch, Rewind, StepComplete, StepDrop, StepRegister,
};
use zerocopy::{FromBytes, FromZeros};

use crate::cluster::Cluster;
use crate::live::Script;
use crate::node::{Node, SPIN};

/// The size of a program's address space.
const MAPPED_BYTES: usize = 1 << 16;

/// Makes one, unless the choice is one that cannot be refused.
pub fn act_on_steps(node: &mut Node, script: &mut Script<'_>) -> Option<Result<(), Errno>> {
    let Node { now, membership, cursor, .. } = node;
    let (now, owner) = (*now, Owner(script.input.pick(&[0, 0, 0, 1])));
    match script.input.below(8) {
        0 | 1 => {
            let (step, deadline_ms) =
                (script.input.pick(&[1, 2, 1000]), script.input.pick(&[2, 20]));
            let flags = script.input.below(8) as u32;
            let request = StepRegister { step, deadline_ms, flags, registration: 0 };
            Some(membership.register(owner, 0, &mut script.spoilt(request)))
        }
        2 => {
            let request = StepDrop { registration: script.input.pick(&[1, 2, 3]) };
            Some(membership.unregister(now, owner, &script.spoilt(request)))
        }
        3 => {
            membership.release(now, owner);
            None
        }
        4 => Some(membership.rewind(&script.spoilt(Rewind::new_zeroed())).map(|it| *cursor = it)),
        _ => {
            for _ in 0..SPIN {
                let (event, next) = membership.peek(now, owner, *cursor)?;
                membership.consume(&event);
                *cursor = next;
                if event.kind == uapi::EVENT_RUN_STEP {
                    let (registration, view) = (event.registration, event.view);
                    let flags = script.input.pick(&[0, 0, 0, uapi::COMPLETE_FAILED]);
                    let request = script.spoilt(StepComplete { registration, view, flags });
                    return Some(membership.complete(now, owner, &request));
                }
            }
            panic!("the events have no end");
        }
    }
}

pub fn open_first_port(node: &mut Node) {
    open(node, PortOpen { service: 1, ..PortOpen::new_zeroed() }).expect("the view is open");
}

/// Makes one, unless the choice is one that cannot be refused.
pub fn act_on_ports(
    cluster: &mut Cluster,
    place: usize,
    script: &mut Script<'_>,
) -> Option<Result<(), Errno>> {
    let services = (1..=4).map(|node| Address { node, joined: 0, port: 1 });
    let ports = cluster.nodes.iter().flat_map(|node| node.ports.iter().copied());
    let to = script.input.pick(&ports.chain(services).collect::<Vec<_>>());
    let node = &mut cluster.nodes[place];
    let (choice, descriptor) = (script.input.below(24), script.input.below(node.ports.len()));
    if choice < 3 || node.ports.is_empty() {
        let (service, check_in_ms) = (script.input.pick(&[0, 1]), script.input.pick(&[0, 0, 20]));
        let request = script.spoilt(PortOpen { service, check_in_ms, ..PortOpen::new_zeroed() });
        return Some(open(node, request));
    }
    let (port, now, exchange) = (node.ports[descriptor].port, node.now, &mut node.exchange);
    Some(match choice {
        3 => {
            exchange.release(node.ports.remove(descriptor).port);
            return None;
        }
        4 => exchange.close(now, port, &script.spoilt(PortClose::new_zeroed())),
        5 => exchange.check_in(now, port, &script.spoilt(PortCheckIn::new_zeroed())).map(drop),
        6 => {
            let request = PortWatch { address: to, ..PortWatch::new_zeroed() };
            exchange.watch(now, port, &script.spoilt(request))
        }
        7..=9 => {
            let mut request = GroupJoin::new_zeroed();
            request.name[0] = script.input.pick(b"abc");
            exchange.join(now, port, &mut script.spoilt(request))
        }
        10 => {
            let request = GroupLeave { membership: script.input.pick(&[1, 2, 3, 4]) };
            exchange.leave(now, port, &script.spoilt(request))
        }
        11..=14 => receive(node, port, script),
        _ => send(cluster, place, (port, to), script),
    })
}

fn open(node: &mut Node, mut request: PortOpen) -> Result<(), Errno> {
    let uid = node.ports.len() as u32 / 4;
    let caller = Caller { pid: 0, uid, is_admin: uid == 0 };
    node.with(|exchange, now| exchange.open(now, &mut request, caller, ()))?;
    node.ports.push(request.address);
    Ok(())
}

fn send(
    cluster: &mut Cluster,
    place: usize,
    (port, to): (u32, Address),
    script: &mut Script<'_>,
) -> Result<(), Errno> {
    let count = script.input.pick(&[1, 1, 2, 4, 0, 40]);
    let lengths = [0, 1].map(|_| script.input.pick(&[0, 9, 256, 257, 3_000, 20_000]));
    let message = |number: usize| Outgoing { to, length: lengths[number % 2], data: 0 };
    let mut messages: Vec<_> = (0..count).map(message).collect();
    script.spoil(&mut messages[..]);
    // A blocked caller would wait for the flow to open, and then for its credit.
    for _ in 0..3 {
        match transport::send(&mut cluster.nodes[place], &mut Mapping::default(), port, &messages) {
            Err(Errno::WouldBlock) => cluster.settle(),
            outcome => return outcome.map(|sent| assert!((1..=count).contains(&(sent as usize)))),
        }
    }
    Err(Errno::WouldBlock)
}

fn receive(node: &mut Node, port: u32, script: &mut Script<'_>) -> Result<(), Errno> {
    let (capacity, limit) = (script.input.pick(&[50_000, 400, 40]), script.input.pick(&[0, 1, 3]));
    let mut request = script.spoilt(PortReceive { capacity, limit, ..PortReceive::new_zeroed() });
    let mut mapping = Mapping::default();
    transport::receive(node, &mut mapping, port, &mut request)?;

    assert!(request.length <= request.capacity && request.length as usize == mapping.written.len());
    let mut rest = &mapping.written[..];
    for _ in 0..request.count {
        let (header, body) = Delivery::read_from_prefix(rest).expect("a header is whole");
        rest = &body[(header.length as usize).next_multiple_of(8)..];
    }
    assert!(request.count > 0 && rest.is_empty(), "the deliveries do not fill their length");
    Ok(())
}

/// A program's memory, which faults past [`MAPPED_BYTES`].
#[derive(Default)]
struct Mapping {
    written: Vec<u8>,
}

impl Memory for Mapping {
    fn read(&mut self, address: u64, length: usize, buffer: &mut List<u8>) -> Result<(), Errno> {
        static ZEROS: [u8; MAPPED_BYTES] = [0; MAPPED_BYTES];
        let bytes = ZEROS.get(address as usize..).and_then(|rest| rest.get(..length));
        Ok(buffer.append(bytes.ok_or(Errno::BadAddress)?)?)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        if (address as usize).saturating_add(bytes.len()) > MAPPED_BYTES {
            return Err(Errno::BadAddress);
        }
        self.written.extend(bytes);
        Ok(())
    }
}
