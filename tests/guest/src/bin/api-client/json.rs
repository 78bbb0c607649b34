//! The same requests to two stores' JSON gateways.

use std::io::{BufRead, BufReader};

use anyhow::{ensure, Context, Result};
use serde_json::Value;
use ureq::Agent;

/// Each with its path, and how many messages of the answer are read. `anM=` is the key `js`.
const REQUESTS: &[(&str, &str, usize)] = &[
    ("v3/kv/put", r#"{"key": "anM=", "value": "/wA=", "retry": null, "unknown": {"a": [1]}}"#, 1),
    ("v3/lease/grant", r#"{"ID": "77", "TTL": 100000}"#, 1),
    ("v3/lease/grant", r#"{"ID": 77, "TTL": "5"}"#, 1),
    ("v3beta/kv/put", r#"{"key": "anM=", "lease": "77", "prevKv": true}"#, 1),
    (
        "v3/kv/range",
        r#"{"key": "anM=", "range_end": "anQ=", "sort_order": "DESCEND", "sort_target": 3}"#,
        1,
    ),
    ("v3/kv/range", r#"{"key": "bm9uZQ=="}"#, 1),
    ("v3/kv/range", r#"{"key": "anM=", "revision": "9000000000"}"#, 1),
    ("v3/kv/range", "", 1),
    ("v3/kv/put", r#"{"key": "anM=", "lease": 78}"#, 1),
    (
        "v3/kv/txn",
        r#"{"compare": [{"key": "anM=", "target": "CREATE", "create_revision": 0}],
            "failure": [{"request_txn": {"compare": [{"key": "anM=", "target": "VALUE", "value": ""}],
                "success": [{"request_range": {"key": "anM="}}, {"request_delete_range": {"key": "eA=="}}]}}]}"#,
        1,
    ),
    ("v3/lease/keepalive", r#"{"ID": "77"} {"ID": "78"}"#, 2),
    ("v3/kv/lease/timetolive", r#"{"ID": "78"}"#, 1),
    ("v3/kv/lease/revoke", r#"{"ID": "77"}"#, 1),
    (
        "v3/watch",
        r#"{"create_request": {"key": "anM=", "start_revision": FIRST, "prev_kv": true}}"#,
        2,
    ),
    ("v3/kv/deleterange", r#"{"key": "anM="}"#, 1),
    ("v3/kv/compaction", r#"{"revision": FIRST}"#, 1),
    ("v3/maintenance/alarm", "{}", 1),
];

pub fn compare(addresses: [&str; 2]) -> Result<()> {
    let agent: Agent =
        Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
    let mut first = String::new();
    for &(path, body, count) in REQUESTS {
        let [ours, theirs] = addresses.map(|address| {
            let response = agent
                .post(format!("http://{address}/{path}"))
                .send(body.replace("FIRST", &first))?;
            let status = response.status();
            let lines = BufReader::new(response.into_body().into_reader()).lines().take(count);
            anyhow::Ok((
                status,
                lines.map(|line| Ok(anonymous(line?.parse()?))).collect::<Result<Vec<_>>>()?,
            ))
        });
        let (ours, theirs) = (ours.context(path)?, theirs.context(path)?);
        ensure!(
            ours == theirs,
            "the answers differ\n   to: {path} {body}\n ours: {ours:?}\netcd's: {theirs:?}"
        );
        if first.is_empty() {
            first = ours.1[0]["header"]["revision"].to_string();
        }
    }
    println!("{} requests in JSON", REQUESTS.len());
    Ok(())
}

/// Debian's etcd has no `error` beside an error's `message`, and upstream's has.
fn anonymous(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(name, _)| {
                !["cluster_id", "member_id", "raft_term", "error"].contains(&&**name)
            });
            kept.map(|(name, value)| (name, anonymous(value))).collect()
        }
        Value::Array(items) => items.into_iter().map(anonymous).collect(),
        other => other,
    }
}
