//! The benchmarks. Each starts its own nodes, and yields one row or a few.

mod broadcast;
mod failover;
mod footprint;
mod objects;
mod scale;
mod store;
mod transport;

use anyhow::Result;

use crate::row::Row;

type Benchmark = fn(name: &str) -> Result<Vec<Row>>;

pub const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("failover-default", failover::by_default),
    ("failover-fast", failover::fast),
    ("failover-fast-loaded", failover::fast_under_load),
    ("round-trip", transport::round_trip),
    ("small-messages", transport::small_messages),
    ("bulk", transport::bulk),
    ("write-latency", store::write_latency),
    ("write-rate", store::write_rate),
    ("read-rate", store::read_rate),
    ("process-failover", store::process_failover),
    ("write-latency-native", store::write_latency),
    ("write-rate-native", store::write_rate),
    ("read-rate-native", store::read_rate),
    ("process-failover-native", store::process_failover),
    ("broadcast", broadcast::rate),
    ("styles", store::styles),
    ("styles-native", store::styles),
    ("idle", footprint::idle),
    ("view-change", scale::view_changes),
    ("encryption", transport::encryption),
    ("loss", transport::loss),
    ("compatible", objects::compatible),
    ("objects", objects::many),
];
