//! The requests on steps, events and ports.

use hidra_core::errno::Errno;
use hidra_core::membership::Owner;
use hidra_core::uapi::{
    self, Address, Delivery, GroupJoin, GroupLeave, Outgoing, PortCheckIn, PortClose, PortExchange,
    PortOpen, PortReceive, PortSend, PortWatch, Request, Rewind, StepComplete, StepDrop,
    StepRegister,
};
use hidra_driver::Platform;
use zerocopy::{FromBytes, FromZeros};

use crate::call::Call;
use crate::cluster::Cluster;
use crate::live::Script;
use crate::node::Node;
use crate::SPIN;

/// Makes one, unless the choice is one that cannot be refused.
pub fn act_on_steps(node: &mut Node, script: &mut Script<'_>) -> Option<Result<(), Errno>> {
    let owner = Owner(script.input.pick(&[0, 0, 0, 1]));
    match script.input.below(8) {
        0 | 1 => {
            let (step, deadline_ms) =
                (script.input.pick(&[1, 2, 1000]), script.input.pick(&[2, 20]));
            let flags = script.input.below(8) as u32;
            let request = StepRegister { step, deadline_ms, flags, registration: 0 };
            Some(ask(node, owner, None, script.distorted(request)))
        }
        2 => {
            let request = StepDrop { registration: script.input.pick(&[1, 2, 3]) };
            Some(ask(node, owner, None, script.distorted(request)))
        }
        3 => {
            node.machine.driver().release(owner);
            None
        }
        4 => Some(ask(node, owner, None, script.distorted(Rewind::new_zeroed()))),
        _ => {
            for _ in 0..SPIN {
                let (event, next) = node.machine.driver().inspect(|it, now| {
                    it.peek(now, owner, node.cursor.get()).inspect(|(event, _)| it.consume(event))
                })?;
                node.cursor.set(next);
                if event.kind == uapi::EVENT_RUN_STEP {
                    let (registration, view) = (event.registration, event.view);
                    let flags = script.input.pick(&[0, 0, 0, uapi::COMPLETE_FAILED]);
                    let request = script.distorted(StepComplete { registration, view, flags });
                    return Some(ask(node, owner, None, request));
                }
            }
            panic!("the events have no end");
        }
    }
}

fn ask(
    node: &mut Node,
    owner: Owner,
    port: Option<usize>,
    mut request: impl Request,
) -> Result<(), Errno> {
    node.ask_as(owner, port, &mut Call::default(), &mut request)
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
    let ports = cluster.nodes.iter().flat_map(|node| node.ports.iter().map(|it| it.0));
    let to = script.input.pick(&ports.chain(services).collect::<Vec<_>>());
    let node = &mut cluster.nodes[place];
    let (choice, descriptor) = (script.input.below(24), script.input.below(node.ports.len()));
    if choice < 3 || node.ports.is_empty() {
        let (service, check_in_ms) = (script.input.pick(&[0, 1]), script.input.pick(&[0, 0, 20]));
        let request = script.distorted(PortOpen { service, check_in_ms, ..PortOpen::new_zeroed() });
        return Some(open(node, request));
    }
    let (owner, port) = (Owner(0), Some(descriptor));
    Some(match choice {
        3 => {
            node.ports.remove(descriptor).1.release(&node.machine);
            return None;
        }
        4 => ask(node, owner, port, script.distorted(PortClose::new_zeroed())),
        5 => ask(node, owner, port, script.distorted(PortCheckIn::new_zeroed())),
        6 => {
            let request = PortWatch { address: to, ..PortWatch::new_zeroed() };
            ask(node, owner, port, script.distorted(request))
        }
        7..=9 => {
            let mut request = GroupJoin::new_zeroed();
            request.name[0] = script.input.pick(b"abc");
            ask(node, owner, port, script.distorted(request))
        }
        10 => {
            let request = GroupLeave { membership: script.input.pick(&[1, 2, 3, 4]) };
            ask(node, owner, port, script.distorted(request))
        }
        11..=14 => receive(node, descriptor, script),
        _ => send(cluster, place, (descriptor, to), script),
    })
}

fn open(node: &mut Node, mut request: PortOpen) -> Result<(), Errno> {
    let mut call = Call::default();
    call.uid = node.ports.len() as u32 / 4;
    node.ask_as(Owner(0), None, &mut call, &mut request)
}

fn send(
    cluster: &mut Cluster,
    place: usize,
    (port, to): (usize, Address),
    script: &mut Script<'_>,
) -> Result<(), Errno> {
    let count = script.input.pick(&[1, 1, 2, 4, 0, 40]);
    let lengths = [0, 1].map(|_| script.input.pick(&[0, 9, 256, 257, 3_000, 20_000]));
    // Messages of 9 bytes are then packed, and others overlap.
    let is_packed = script.input.below(2) == 0;
    let message = |number: usize| Outgoing {
        to,
        length: lengths[number % 2],
        data: if is_packed { number as u64 * 11 } else { 0 },
    };
    let mut messages: Vec<_> = (0..count).map(message).collect();
    script.distort(&mut messages[..]);
    // A blocked caller would wait for the flow to open, and then for its credit.
    for _ in 0..3 {
        let mut request = PortSend { count: count as u32, ..PortSend::new_zeroed() };
        let mut call = Call::default().with_array(&messages);
        if count == 2 {
            let receive = PortReceive { capacity: 400, ..PortReceive::new_zeroed() };
            let mut both = PortExchange { send: request, receive };
            let outcome = cluster.nodes[place].ask_as(Owner(0), Some(port), &mut call, &mut both);
            assert!(both.send.count == 2 || both.send.sent == 2, "it received without sending all");
            // The error is then the receiving's, and the messages are sent.
            return if both.send.count == 0 { Ok(()) } else { outcome };
        }
        match cluster.nodes[place].ask_as(Owner(0), Some(port), &mut call, &mut request) {
            Err(Errno::WouldBlock) => cluster.settle(),
            outcome => {
                return outcome.map(|()| assert!((1..=request.count).contains(&request.sent)))
            }
        }
    }
    Err(Errno::WouldBlock)
}

fn receive(node: &mut Node, port: usize, script: &mut Script<'_>) -> Result<(), Errno> {
    let (capacity, limit) = (script.input.pick(&[50_000, 400, 40]), script.input.pick(&[0, 1, 3]));
    let mut request =
        script.distorted(PortReceive { capacity, limit, ..PortReceive::new_zeroed() });
    let mut call = Call::default();
    node.ask_as(Owner(0), Some(port), &mut call, &mut request)?;

    assert!(request.length <= request.capacity && request.length as usize == call.written.len());
    let mut rest = &call.written[..];
    for _ in 0..request.count {
        let (header, body) = Delivery::read_from_prefix(rest).expect("a header is whole");
        rest = &body[(header.length as usize).next_multiple_of(8)..];
    }
    assert!(request.count > 0 && rest.is_empty(), "the deliveries do not fill their length");
    Ok(())
}
