//! Two links, and what `hidractl links` says of them.

use anyhow::{Context, Result};
use hidra::{Link, NodeId};
use hidra_conformance::{until, Chatter, Cluster, Plan};
use serde_json::json;

const ALL: [NodeId; 3] = [1, 2, 3];

/// Waits until each node finds all paths sound, but for those that end at the `unplugged` NIC.
fn await_paths(cluster: &Cluster, unplugged: Option<(NodeId, u32)>) -> Result<()> {
    for id in ALL {
        let node = cluster.node(id)?;
        let mtu = node.status()?.mtu;
        let is_expected = |path: &Link| {
            let works = |end| unplugged != Some((end, path.link));
            let heard =
                ALL.into_iter().filter(|&it| it != path.node && works(it) && works(path.node));
            let is_whole = works(id) && works(path.node);
            (path.inbound, path.outbound) == (is_whole, is_whole)
                && path.hears.iter().eq(heard)
                && (!is_whole || (path.frame_bytes, path.narrow) == (mtu, false))
        };
        until(&format!("node {id}'s paths"), || {
            let paths = node.links()?;
            Ok(paths.len() == 4 && paths.iter().all(is_expected))
        })?;
    }
    Ok(())
}

#[test]
fn links_shows_who_hears_whom() -> Result<()> {
    let cluster = Cluster::start_only(&[1, 2])?;
    let node = cluster.node(1)?;
    let mtu = node.status()?.mtu;
    until("a few rounds of probes", || {
        let path = node.links()?[0];
        Ok(path.frame_bytes == mtu && !path.hears.is_empty() && path.probes > path.lost)
    })?;

    let paths = cluster.ask(1, "links")?;
    let fields = ["node", "link", "in", "out", "narrow", "hears", "frame_bytes"];
    let summary =
        paths.as_array().context("no list")?.iter().map(|path| fields.map(|it| &path[it]));
    let expected = json!([[2, 1, true, true, false, [1], mtu], [3, 1, false, false, false, [], 0]]);
    assert_eq!(json!(Vec::from_iter(summary)), expected);
    assert!(paths[0]["round_trip_ns"].as_u64() > Some(0) && paths[1]["round_trip_ns"] == 0);
    assert!(paths[0]["probes"].as_u64() > paths[0]["lost"].as_u64());

    let text = cluster.run(1, "links")?;
    let rows = text.lines().skip(1).map(|row| Vec::from_iter(row.split_whitespace().take(3)));
    assert!(rows.take(2).eq([["2", "1", "ok"], ["3", "1", "silent"]]), "{text}");
    assert_eq!(cluster.ask(3, "links")?, json!([]));
    Ok(())
}

#[test]
fn either_link_fails_with_no_view_change_and_no_lost_message() -> Result<()> {
    let cluster = Cluster::start_with(&Plan { links: 2, ..Plan::faulty(&ALL) })?;
    let (view, chatter) = (cluster.agree(&ALL)?.view, Chatter::start(&cluster, &ALL)?);
    await_paths(&cluster, None)?;
    for link in [1, 2] {
        cluster.unplug(1, link)?;
        await_paths(&cluster, Some((1, link)))?;
        chatter.check()?;
        assert!(cluster
            .node(2)?
            .links()?
            .iter()
            .any(|it| (it.node, it.link) == (1, link) && it.lost > 0));
        cluster.plug(1, link)?;
        await_paths(&cluster, None)?;
    }
    assert_eq!(cluster.agree(&ALL)?.view, view);
    assert!(cluster.node(1)?.counters()?.link_switches > 0);
    chatter.check()
}

#[test]
fn a_node_is_added_on_both_links() -> Result<()> {
    let plan = |ids| Plan { links: 2, ..Plan::of(ids) };
    let cluster = Cluster::start_with(&plan(&[1, 2]))?;
    cluster.reload(&[1, 2], &plan(&ALL))?;
    cluster.configure(&[3], &plan(&ALL))?;
    cluster.up(3)?;
    cluster.agree(&ALL)?;
    await_paths(&cluster, None)
}
