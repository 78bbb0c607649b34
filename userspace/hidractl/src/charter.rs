//! How a configuration differs from the charter in force.

use std::time::Duration;

use hidra::config::Config;
use hidra::Status;

use crate::describe::nodes;

/// What `reload` would change, in words.
pub fn changes(status: &Status, config: &Config) -> Vec<String> {
    let mut changes = Vec::new();
    let (present, wanted) = (status.configured, config.node_ids());
    for (verb, set) in [("add", wanted - present), ("remove", present - wanted)] {
        changes.extend((!set.is_empty()).then(|| format!("{verb} {}", nodes(set))));
    }
    let mut compare = |what: &str, from: String, to: String| {
        changes.extend((from != to).then(|| format!("{what} from {from} to {to}")));
    };
    for node in config.nodes() {
        let Some(votes) = status.node_votes.get(&node.id) else { continue };
        compare(&format!("node {}'s votes", node.id), votes.to_string(), node.votes.to_string());
        let kind = |is_witness| String::from(if is_witness { "a witness" } else { "a full node" });
        let was_witness = status.witnesses.contains(node.id);
        compare(&format!("node {}", node.id), kind(was_witness), kind(node.witness));
    }
    compare("the tie-breaker", status.tie_breaker.to_string(), config.tie_breaker().to_string());
    let time = |span: Duration| if span.is_zero() { "none".into() } else { format!("{span:?}") };
    compare("the heartbeat", time(status.heartbeat), time(config.heartbeat()));
    compare("the lease", time(status.lease), time(config.lease()));
    let timeout = config.watchdog().map_or(Duration::ZERO, |watchdog| watchdog.timeout);
    compare("the watchdog", time(Duration::from_millis(status.watchdog_ms.into())), time(timeout));
    changes
}

#[cfg(test)]
mod tests {
    use hidra_uapi as uapi;
    use zerocopy::FromZeros;

    use super::*;

    fn from_a_pair(settings: &str, second_node: &str) -> String {
        let pair = Status::from(&uapi::Status {
            configured: 0b11.into(),
            node_votes: [1; uapi::MAX_NODES],
            tie_breaker: 1,
            heartbeat_us: 25_000,
            lease_us: 250_000,
            ..FromZeros::new_zeroed()
        });
        let nodes = format!(
            "{{ id = 1, address = '020000000001' }}, {{ {second_node}, address = '020000000002' }}"
        );
        let text = format!("version = 1\nname = 'a'\nnode = [{nodes}]\n{settings}");
        changes(&pair, &text.parse().unwrap()).join("; ")
    }

    #[test]
    fn each_part_of_a_charter_is_compared_and_nothing_else() {
        for (settings, second_node, expected) in [
            ("mtu = 9000", "id = 2", ""),
            ("", "id = 3", "add node 3; remove node 2"),
            ("", "id = 2, votes = 0", "node 2's votes from 1 to 0"),
            ("", "id = 2, witness = true", "node 2 from a full node to a witness"),
            ("tie_breaker = 2", "id = 2", "the tie-breaker from 1 to 2"),
            ("watchdog.timeout = '2s'", "id = 2", "the watchdog from none to 2s"),
            (
                "timing.preset = 'fast'",
                "id = 2",
                "the heartbeat from 25ms to 8ms; the lease from 250ms to 80ms",
            ),
        ] {
            assert_eq!(from_a_pair(settings, second_node), expected);
        }
    }
}
