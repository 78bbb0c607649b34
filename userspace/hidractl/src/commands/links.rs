//! `hidractl links`: shows who hears whom, and names the paths that are at fault.

use anyhow::Result;
use hidra::{Link, NodeSet};

use crate::describe::nodes;
use crate::output::{table, Format};

pub fn run(format: Format) -> Result<()> {
    let node = format.open_node()?;
    let (links, status) = (node.links()?, node.status()?);
    format.print(&links, || match status.down_reason {
        Some(_) => "The node is down, so it has no paths.".into(),
        None if links.is_empty() => "The cluster has no other node.".into(),
        None => render(&links, status.mtu),
    })
}

pub fn render(links: &[Link], mtu: u32) -> String {
    let header = ["NODE", "LINK", "STATE", "ROUND TRIP", "LOST", "FRAME", "IT HEARS"];
    let mut text = table(header, links.iter().map(row));
    let faults =
        links.iter().flat_map(|path| [fault(path, mtu), one_way_fault(path, links)]).flatten();
    for (index, fault) in faults.enumerate() {
        text += if index == 0 { "\n\n" } else { "\n" };
        text += &fault;
    }
    text
}

fn row(path: &Link) -> [String; 7] {
    let state = match (path.inbound, path.outbound) {
        (false, false) => "silent",
        (true, false) => "in only",
        (false, true) => "out only",
        (true, true) if path.narrow => "narrow",
        (true, true) => "ok",
    };
    let known = |is_known: bool, text: String| if is_known { text } else { "-".into() };
    [
        path.node.to_string(),
        path.link.to_string(),
        state.into(),
        known(path.outbound, format!("{:.3} ms", path.round_trip.as_secs_f64() * 1e3)),
        known(path.probes > 0, format!("{}/{}", path.lost, path.probes)),
        known(path.outbound && path.frame_bytes > 0, path.frame_bytes.to_string()),
        known(!path.hears.is_empty(), path.hears.to_string()),
    ]
}

/// What is wrong between this node and the other. Silence is plain from the table.
pub fn fault(path: &Link, mtu: u32) -> Option<String> {
    let Link { node, link, frame_bytes, .. } = path;
    let fault = match (path.inbound, path.outbound) {
        (true, false) => format!("is one-way: node {node} is heard, but does not answer this node; check the switch, its filters, and that node's address in the configuration"),
        (false, true) => format!("is one-way: this node reaches node {node}, but does not hear it; check the switch and its filters"),
        (true, true) if path.narrow => format!("is narrow: frames of {frame_bytes} bytes pass, but not of {mtu}; raise the MTU of each NIC and switch on the way, or lower `mtu`"),
        _ => return None,
    };
    Some(format!("Link {link} to node {node} {fault}."))
}

/// The third nodes that this one hears on the link, and the other does not.
pub fn one_way_fault(path: &Link, links: &[Link]) -> Option<String> {
    let is_heard_here = |it: &&Link| it.link == path.link && it.inbound && it.node != path.node;
    let heard: NodeSet = links.iter().filter(is_heard_here).map(|it| it.node).collect();
    let missed = heard - path.hears;
    (path.inbound && !missed.is_empty()).then(|| {
        format!("Node {} does not hear {} on link {}.", path.node, nodes(missed), path.link)
    })
}

#[cfg(test)]
mod tests {
    use hidra_uapi::{LinkEntry, LINK_IN, LINK_NARROW, LINK_OUT};
    use serde_json::json;

    use super::*;

    fn path(node: u32, link: u32, flags: u32, hears: u128) -> Link {
        let frame_bytes = if flags & LINK_NARROW == 0 { 1500 } else { 1400 };
        let (hears, round_trip_ns, probes, lost) = (hears.into(), 250_000, 64, 2);
        Link::from(&LinkEntry {
            hears,
            round_trip_ns,
            node,
            link,
            flags,
            frame_bytes,
            probes,
            lost,
        })
    }

    #[test]
    fn sound_paths_get_no_remark() {
        let both = LINK_IN | LINK_OUT;
        let expected = "\
NODE  LINK  STATE   ROUND TRIP  LOST  FRAME  IT HEARS
2     1     ok      0.250 ms    2/64  1500   1 3
3     1     ok      0.250 ms    2/64  1500   1 2
4     1     silent  -           2/64  -      -";
        let paths = [path(2, 1, both, 0b101), path(3, 1, both, 0b011), path(4, 1, 0, 0)];
        assert_eq!(render(&paths, 1500), expected);
    }

    #[test]
    fn each_faulty_path_is_named() {
        let both = LINK_IN | LINK_OUT;
        let paths = [
            path(2, 1, both | LINK_NARROW, 0b101),
            path(2, 2, LINK_IN, 0b100),
            path(3, 1, both, 0b001),
            path(3, 2, both, 0b011),
        ];
        let text = render(&paths, 1500);
        let remarks = text.split_once("\n\n").unwrap().1.lines();
        let expected = [
            "Link 1 to node 2 is narrow: frames of 1400 bytes pass, but not of 1500",
            "Link 2 to node 2 is one-way: node 2 is heard, but does not answer this node",
            "Node 3 does not hear node 2 on link 1.",
        ];
        assert_eq!(Vec::from_iter(remarks.map(|it| it.split(';').next().unwrap())), expected);
    }

    #[test]
    fn json_has_the_promised_fields() {
        let expected = json!({
            "node": 2, "link": 1, "in": true, "out": false, "narrow": false, "hears": [1, 3],
            "round_trip_ns": 250_000, "frame_bytes": 1500, "probes": 64, "lost": 2,
            "lacks_key": false,
        });
        assert_eq!(json!(path(2, 1, LINK_IN, 0b101)), expected);
    }
}
