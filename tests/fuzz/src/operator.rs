//! The requests that start, stop, change and inspect a node.

use hidra_core::errno::Errno;
use hidra_core::uapi::{self, Counters, ForceQuorum, NodeEntry, Reconfigure, SetKeys, Status, Up};
use hidra_core::wire::{Credentials, Keyring};
use zerocopy::FromZeros;

use crate::cluster::Cluster;
use crate::live::Script;
use crate::node::{entries, keys, Node, NODES};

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
    if !node.membership.is_up() && script.input.below(8) < 7 {
        return Some(up(cluster, place, script));
    }
    match script.input.below(6) {
        0 => {
            node.membership.stop(node.now, uapi::DOWN_REQUESTED);
            None
        }
        1 => {
            node.membership.stop(node.now, uapi::DOWN_SHUTDOWN);
            node.flush();
            Some(up(cluster, place, script))
        }
        2 => Some(set_keys(node, script)),
        3 => {
            let survivors = (script.input.below(8) as u128).into();
            let request = script.spoilt(ForceQuorum { survivors, ..ForceQuorum::new_zeroed() });
            Some(node.membership.force_quorum(node.now, &request))
        }
        _ => {
            let nodes = roll(script);
            let request = Reconfigure {
                second_link: usual.second_link,
                node_count: nodes.len() as u32,
                tie_breaker: script.input.pick(&[1, 2]),
                heartbeat_us: usual.heartbeat_us,
                lease_us: usual.lease_us * script.input.pick(&[1, 1, 2]),
                watchdog_ms: script.input.pick(&[0, 0, 0, 50]),
                ..Reconfigure::new_zeroed()
            };
            Some(node.membership.reconfigure(node.now, &mut script.spoilt(request), &nodes))
        }
    }
}

fn up(cluster: &mut Cluster, place: usize, script: &mut Script<'_>) -> Result<(), Errno> {
    let mut launching = cluster.launching(place);
    match script.input.below(8) {
        4 => cluster.nodes[place].file.clear(),
        5 => launching.nodes = roll(script),
        6 => launching.keys = script.input.pick(&KEYRINGS).to_vec(),
        7 => (launching.up.flags, launching.up.watchdog_ms) = (uapi::UP_WATCHDOG, 50),
        _ => {}
    }
    let (node_count, key_count) = (launching.nodes.len() as u32, launching.keys.len() as u32);
    launching.up = script.spoilt(Up { node_count, key_count, ..launching.up });
    cluster.start(place, &launching)
}

fn set_keys(node: &mut Node, script: &mut Script<'_>) -> Result<(), Errno> {
    let keys = keys(script.input.pick(&KEYRINGS));
    let mut request =
        script.spoilt(SetKeys { key_count: keys.len() as u32, ..SetKeys::new_zeroed() });
    node.membership.set_keys(node.now, &mut request, &keys)?;
    let keys = Keyring::new(&keys).expect("the node took them");
    node.impersonate(&Credentials { keys, ..node.credentials().clone() });
    Ok(())
}

/// The nodes of a charter.
fn roll(script: &mut Script<'_>) -> Vec<NodeEntry> {
    let mut nodes = entries(script.input.pick(&[NODES, NODES, NODES, 2, 4, 1, 0, 128, 129]));
    let place = script.input.below(nodes.len());
    if let Some(entry) = nodes.get_mut(place) {
        entry.votes = script.input.pick(&[0, 1, 2, 255]);
        entry.flags = script.input.pick(&[0, 0, 0, uapi::NODE_WITNESS]);
    }
    script.spoil(&mut nodes[..]);
    nodes
}

/// Asks all that changes nothing, and checks the bounds that drivers rely on.
fn inspect(Node { now, membership, exchange, .. }: &Node) {
    let mut status = Status::new_zeroed();
    membership.status(hidra_core::clocks::Clocks { boot_ns: now.0, now: *now }, &mut status);
    assert!(status.member_count as usize <= uapi::MAX_NODES);
    membership.counters(*now, &mut Counters::new_zeroed());
    membership.watchdog(*now);
    assert!(membership.link_entries(*now).count() <= uapi::MAX_NODES * uapi::MAX_LINKS);
    assert!(exchange.ports().count() <= uapi::MAX_PORTS);
    assert!(exchange.group_members().count() <= uapi::MAX_GROUP_MEMBERS);
}
