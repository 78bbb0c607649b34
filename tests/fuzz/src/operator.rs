//! The requests that start, stop, change and inspect a node.

use hidra_core::errno::Errno;
use hidra_core::membership::Owner;
use hidra_core::uapi::{
    self, Counters, Down, ForceQuorum, GroupList, LinkList, NodeEntry, PortList, Reconfigure,
    SetKeys, Status, Up,
};
use hidra_core::wire::{Keyring, SessionParams};
use hidra_driver::Platform;
use zerocopy::FromZeros;

use crate::call::Call;
use crate::cluster::Cluster;
use crate::live::Script;
use crate::node::Node;
use crate::setup::{entries, keys, NODES};

const KEYRINGS: [&[u8]; 7] = [&[1], &[1, 2], &[2], &[2, 1], &[], &[1, 1], &[1, 2, 3]];

/// Makes one, unless the choice is one that cannot be refused.
pub fn act(
    cluster: &mut Cluster,
    place: usize,
    script: &mut Script<'_>,
) -> Option<Result<(), Errno>> {
    let usual = cluster.usual.up;
    let node = &mut cluster.nodes[place];
    inspect(node);
    if !node.is_up() && script.input.below(8) < 7 {
        return Some(up(cluster, place, script));
    }
    match script.input.below(6) {
        0 => Some(node.ask(&mut script.distorted(Down::new_zeroed()))),
        1 => {
            node.machine.driver().stop(uapi::DOWN_SHUTDOWN);
            node.run_threads();
            Some(up(cluster, place, script))
        }
        2 => Some(set_keys(node, script)),
        3 => {
            let survivors = (script.input.below(8) as u128).into();
            let mut request =
                script.distorted(ForceQuorum { survivors, ..ForceQuorum::new_zeroed() });
            Some(node.ask(&mut request))
        }
        _ => {
            let nodes = charter_nodes(script);
            let request = Reconfigure {
                second_link: usual.second_link,
                node_count: nodes.len() as u32,
                tie_breaker: script.input.pick(&[1, 2]),
                heartbeat_us: usual.heartbeat_us,
                lease_us: usual.lease_us * script.input.pick(&[1, 1, 2]),
                watchdog_ms: script.input.pick(&[0, 0, 0, 50]),
                ..Reconfigure::new_zeroed()
            };
            let mut call = Call::default().with_array(&nodes);
            Some(node.ask_as(Owner(0), None, &mut call, &mut script.distorted(request)))
        }
    }
}

fn up(cluster: &mut Cluster, place: usize, script: &mut Script<'_>) -> Result<(), Errno> {
    let mut up_request = cluster.up_request(place);
    match script.input.below(8) {
        4 => cluster.nodes[place].file.0.borrow_mut().clear(),
        5 => up_request.nodes = charter_nodes(script),
        6 => up_request.keys = script.input.pick(&KEYRINGS).to_vec(),
        7 => {
            (up_request.up.flags, up_request.up.watchdog_ms) =
                (uapi::UP_WATCHDOG | uapi::UP_PORT_GID, 50)
        }
        _ => {}
    }
    let (node_count, key_count) = (up_request.nodes.len() as u32, up_request.keys.len() as u32);
    up_request.up = script.distorted(Up { node_count, key_count, ..up_request.up });
    cluster.start(place, &up_request)
}

fn set_keys(node: &mut Node, script: &mut Script<'_>) -> Result<(), Errno> {
    let mut keys = keys(script.input.pick(&KEYRINGS));
    let mut request =
        script.distorted(SetKeys { key_count: keys.len() as u32, ..SetKeys::new_zeroed() });
    let key_count = request.key_count as usize;
    node.ask_as(Owner(0), None, &mut Call::default().with_array(&keys), &mut request)?;
    keys.resize_with(key_count, FromZeros::new_zeroed);
    let keys = Keyring::new(&keys).expect("the node took them");
    node.impersonate(&SessionParams { keys, ..node.session_params() });
    Ok(())
}

/// The nodes of a charter.
fn charter_nodes(script: &mut Script<'_>) -> Vec<NodeEntry> {
    let mut nodes = entries(script.input.pick(&[NODES, NODES, NODES, 2, 4, 1, 0, 128, 129]));
    let place = script.input.below(nodes.len());
    if let Some(entry) = nodes.get_mut(place) {
        entry.votes = script.input.pick(&[0, 1, 2, 255]);
        entry.flags = script.input.pick(&[0, 0, 0, uapi::NODE_WITNESS]);
    }
    script.distort(&mut nodes[..]);
    nodes
}

/// Asks all that changes nothing, and checks the bounds that programs rely on.
fn inspect(node: &mut Node) {
    let (mut status, mut links) = (Status::new_zeroed(), LinkList::new_zeroed());
    let (mut ports, mut members) = (PortList::new_zeroed(), GroupList::new_zeroed());
    (links.capacity, ports.capacity, members.capacity) = (2, 2, 2);
    let outcomes = [
        node.ask(&mut status),
        node.ask(&mut Counters::new_zeroed()),
        node.ask(&mut links),
        node.ask(&mut ports),
        node.ask(&mut members),
    ];
    assert_eq!(outcomes, [Ok(()); 5]);
    node.machine.driver().inspect(|it, now| it.watchdog(now));
    assert!(status.member_count as usize <= uapi::MAX_NODES);
    assert!(links.count as usize <= uapi::MAX_NODES * uapi::MAX_LINKS);
    assert!(ports.count as usize <= uapi::MAX_PORTS);
    assert!(members.count as usize <= uapi::MAX_GROUP_MEMBERS);
}
