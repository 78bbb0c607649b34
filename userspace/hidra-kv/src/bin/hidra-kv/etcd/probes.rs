//! `/version`, `/health` and `/metrics`.

use std::time::Duration;

use http::StatusCode;
use prometheus::{IntCounter, IntGauge, Registry, TextEncoder};
use serde_json::json;
use tokio::time::timeout;

use super::maintenance::leader;
use super::router::{respond, Response, JSON};
use super::{Gateway, VERSION};

/// A probe is told of trouble before its own timeout.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Metrics {
    pub ranges: IntCounter,
    pub puts: IntCounter,
    pub deletes: IntCounter,
    pub transactions: IntCounter,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let counter = |name, what| {
            IntCounter::new(
                format!("etcd_mvcc_{name}_total"),
                format!("{what} requests to this listener."),
            )
        };
        Ok(Self {
            ranges: counter("range", "Range")?,
            puts: counter("put", "Put")?,
            deletes: counter("delete", "DeleteRange")?,
            transactions: counter("txn", "Txn")?,
        })
    }
}

impl Gateway {
    pub(super) async fn probe(&self, path: &str, query: &str) -> Option<Response> {
        let has = |parameter| query.split('&').any(|it| it == parameter);
        Some(match path {
            "/version" => respond(
                StatusCode::OK,
                JSON,
                json!({ "etcdserver": VERSION, "etcdcluster": "3.5.0" }).to_string(),
            ),
            "/health" => {
                let trouble =
                    self.trouble(!has("serializable=true"), !has("exclude=NOSPACE")).await;
                let health = json!({ "health": trouble.is_none().to_string(), "reason": trouble.unwrap_or_default() });
                respond(status_of(trouble), JSON, health.to_string())
            }
            "/livez" | "/readyz" => {
                let trouble = self.trouble(path == "/readyz", false).await;
                respond(status_of(trouble), "text/plain", format!("{}\n", trouble.unwrap_or("ok")))
            }
            "/metrics" => match self.render_metrics().await {
                Ok(text) => respond(StatusCode::OK, prometheus::TEXT_FORMAT, text),
                Err(error) => {
                    respond(StatusCode::INTERNAL_SERVER_ERROR, "text/plain", error.to_string())
                }
            },
            _ => return None,
        })
    }

    /// A probe that does not ask for a quorum asks whether to restart the process, which would not help.
    async fn trouble(&self, needs_quorum: bool, heeds_alarms: bool) -> Option<&'static str> {
        if !needs_quorum {
            return None;
        }
        match timeout(PATIENCE, self.summary()).await {
            Ok(Ok(summary)) => {
                (heeds_alarms && !summary.alarms.is_empty()).then_some("ALARM NOSPACE")
            }
            _ => Some("RAFT NO LEADER"),
        }
    }

    async fn render_metrics(&self) -> prometheus::Result<String> {
        let (summary, replicas) = tokio::join!(
            timeout(PATIENCE, self.summary()),
            timeout(PATIENCE, self.connection.replicas())
        );
        let leader = replicas.ok().and_then(|it| leader(&it.ok()?));
        let (streams, watchers, behind) = self.hub.lock().counts();
        let mut gauges = vec![
            (
                "server_has_leader",
                "Whether the store can be written from here.",
                i64::from(leader.is_some()),
            ),
            (
                "server_is_leader",
                "Whether this node has the serializer.",
                i64::from(leader == Some(self.member_id)),
            ),
            (
                "server_quota_backend_bytes",
                "This listener's quota.",
                self.args.quota_backend_bytes as i64,
            ),
            ("debugging_mvcc_watch_stream_total", "The open streams of watches.", streams as i64),
            ("debugging_mvcc_watcher_total", "The watches on those streams.", watchers as i64),
            (
                "debugging_mvcc_slow_watcher_total",
                "The watches that have events yet to send.",
                behind as i64,
            ),
        ];
        if let Ok(Ok(it)) = summary {
            gauges.extend([
                (
                    "mvcc_db_total_size_in_bytes",
                    "The size that counts against the quota.",
                    it.size as i64,
                ),
                ("mvcc_db_total_size_in_use_in_bytes", "The same size.", it.size as i64),
                ("debugging_mvcc_keys_total", "The store's keys.", it.keys as i64),
                ("debugging_mvcc_current_revision", "The store's revision.", it.revision),
                (
                    "debugging_mvcc_compact_revision",
                    "The earliest revision that can be read.",
                    it.compacted.max(0),
                ),
            ]);
        }
        let (registry, Metrics { ranges, puts, deletes, transactions }) =
            (Registry::new(), &self.metrics);
        for (name, help, value) in gauges {
            let gauge = IntGauge::new(format!("etcd_{name}"), help)?;
            gauge.set(value);
            registry.register(Box::new(gauge))?;
        }
        [ranges, puts, deletes, transactions]
            .into_iter()
            .try_for_each(|it| registry.register(Box::new(it.clone())))?;
        TextEncoder::new().encode_to_string(&registry.gather())
    }
}

fn status_of(trouble: Option<&str>) -> StatusCode {
    trouble.map_or(StatusCode::OK, |_| StatusCode::SERVICE_UNAVAILABLE)
}
