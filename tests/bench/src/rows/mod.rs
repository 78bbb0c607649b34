//! The benchmarks. Each starts its own nodes, and yields one row or a few.

mod api;
mod broadcast;
mod counts;
mod failover;
mod footprint;
mod objects;
mod scale;
mod services;
mod stacks;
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
    ("bulk-keyed", transport::bulk_keyed),
    ("round-trip-native", transport::round_trip),
    ("small-messages-native", transport::small_messages),
    ("bulk-native", transport::bulk),
    ("bulk-keyed-native", transport::bulk_keyed),
    ("round-trip-keyed", transport::round_trip_keyed),
    ("counts", counts::of_transport),
    ("store-counts", counts::of_store),
    ("write-latency", store::write_latency),
    ("write-rate", store::write_rate),
    ("read-rate", store::read_rate),
    ("process-failover", store::process_failover),
    ("write-latency-native", store::write_latency),
    ("write-rate-native", store::write_rate),
    ("read-rate-native", store::read_rate),
    ("write-rate-disk", store::write_rate_on_disk),
    ("read-rate-lease", store::read_rate_on_lease),
    ("many-keys", store::many_keys),
    ("many-clients", store::many_clients),
    ("five-replicas", store::five_replicas),
    ("process-failover-native", store::process_failover),
    ("etcd-write-rate", api::rate),
    ("etcd-read-rate", api::rate),
    ("etcd-write-latency", api::latency),
    ("etcd-watch-latency", api::latency),
    ("etcd-failover", api::failover),
    ("etcd-memory", api::memory),
    ("services", services::compare),
    ("pacemaker-failover", stacks::pacemaker_failover),
    ("broadcast", broadcast::rate),
    ("cpg-rate", stacks::cpg_rate),
    ("styles", store::styles),
    ("styles-native", store::styles),
    ("idle", footprint::idle),
    ("view-change", scale::view_changes),
    ("loss", transport::loss),
    ("compatible", objects::compatible),
    ("objects", objects::many),
];
