//! The commands that an operator watches a cluster with.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use hidra::{EventKind, Outcome, StepFlags};
use hidra_conformance::{until, Cluster, Running, PATIENTLY};
use hidra_orb::Start;
use serde_json::{json, Value};

use crate::objects::vault::Total;
use crate::objects::vault_idl::vault::TallyRef;

const ALERTS: &str = include_str!("../../../../examples/prometheus/alerts.yml");

/// The samples of node 1.
pub fn metrics(cluster: &Cluster) -> Result<BTreeMap<String, f64>> {
    let text = cluster.run(1, "metrics --objects")?;
    let samples = text.lines().filter(|line| line.starts_with("hidra_"));
    let samples = samples.filter_map(|line| line.rsplit_once(' '));
    samples.map(|(name, value)| Ok((name.into(), value.parse()?))).collect()
}

#[test]
fn metrics_and_top_show_members_links_objects_and_services() -> Result<()> {
    let cluster = Cluster::start_only(&[1, 2])?;
    let host = cluster.host(2)?;
    host.replicate::<TallyRef, _>(r#"a"b\"#, Start::create(Total(0)))?.wait_until_current()?;
    let manage = |id| {
        cluster.put_service(
            id,
            "job.toml",
            "nodes = [2]\n[[resource]]\ncommand = ['sleep', '600']",
        )?;
        Running::start(cluster.hidractl(id)?.args(["service", "manager"]))
    };
    let _managers = [manage(1)?, manage(2)?];
    let expected = [
        ("hidra_open", 1.0),
        (r#"hidra_service_healthy{service="job"}"#, 1.0),
        (r#"hidra_service_node{service="job"}"#, 2.0),
        (r#"hidra_member{peer="2"}"#, 1.0),
        (r#"hidra_member{peer="3"}"#, 0.0),
        (r#"hidra_link_up{link="1",peer="2"}"#, 1.0),
        (r#"hidra_link_up{link="1",peer="3"}"#, 0.0),
        (r#"hidra_object_state{object="a\"b\\",state="serving"}"#, 1.0),
    ];
    let mut samples = BTreeMap::new();
    until("the metrics to show the cluster", || {
        samples = metrics(&cluster)?;
        Ok(expected.iter().all(|(name, value)| samples.get(*name) == Some(value)))
    })?;
    let words = ALERTS.split(|it: char| !it.is_alphanumeric() && it != '_');
    for name in words.filter(|word| word.starts_with("hidra_")) {
        assert!(samples.keys().any(|it| it.split('{').next() == Some(name)), "no {name}");
    }
    until("top to show it", || {
        let screens = cluster.run(1, "top --count 2 --interval 1ms")?;
        let parts = ["absent   3", "ROUND TRIP", "open after", "serving", "RESTARTS"];
        Ok(parts.iter().all(|part| screens.matches(part).count() == 2))
    })?;
    cluster.down(1)?;
    assert_eq!(metrics(&cluster)?["hidra_up"], 0.0);
    Ok(())
}

#[test]
fn the_timeline_names_the_node_that_held_up_a_step() -> Result<()> {
    let cluster = Cluster::start()?;
    let node = cluster.node(2)?;
    node.register_step(10, Duration::from_secs(600), StepFlags::empty())?;
    cluster.down(3)?;
    loop {
        let event = node.next_event(PATIENTLY)?.context("the view did not open")?;
        match event.kind {
            EventKind::RunStep { registration, view, .. } => {
                node.complete_step(registration, view, Outcome::Done)?;
            }
            EventKind::Open { .. } if node.status()?.members.len() == 2 => break,
            _ => {}
        }
    }
    let view = cluster.agree(&[1, 2])?.view;
    let timeline = cluster.ask(1, &format!("history --timeline {view}"))?;
    let step = &timeline["steps"][0];
    assert_eq!(json!([timeline["members"], step["step"], step["slowest"]]), json!([[1, 2], 10, 2]));
    assert!(cluster.run(1, "history --timeline")?.contains("2     AAAA"));
    cluster.refuses(1, "history --timeline 9999", "no such view")
}

#[test]
fn doctor_tells_what_stops_the_node_from_what_only_needs_attention() -> Result<()> {
    let cluster = Cluster::start_only(&[1, 2])?;
    let verdicts = |expected| {
        let (status, text) = cluster.attempt(1, "--json doctor")?;
        assert_eq!(status, Some(expected), "{text}");
        let findings: Vec<Value> = serde_json::from_str(&text)?;
        let line = |it: &Value| format!("{} {} {}", it["check"], it["verdict"], it["text"]);
        anyhow::Ok(Vec::from_iter(findings.iter().map(line)).join("\n").replace('"', ""))
    };
    let text = verdicts(0)?;
    for line in
        ["backend ok", "nic ok", "keys ok", "view warning it lacks node 3", "timing ", "objects ok"]
    {
        assert!(text.contains(line), "no {line} in {text}");
    }
    cluster.run(1, "keygen --rotate")?;
    assert!(verdicts(0)?.contains("keys warning the node holds other keys than the file"));
    cluster.down(1)?;
    assert!(verdicts(1)?.contains("view failure the node is down"));
    Ok(())
}
