//! `hidractl ports`: lists this node's ports.

use anyhow::Result;
use hidra::PortInfo;

use crate::output::{table, Format};

pub fn run(format: Format) -> Result<()> {
    let ports = format.open_node()?.ports()?;
    let header = ["ADDRESS", "SERVICE", "PID", "UID", "INBOUND", "OUTBOUND", "CHECK-IN", "STATE"];
    format.print(&ports, || table(header, ports.iter().map(row)))
}

fn row(port: &PortInfo) -> [String; 8] {
    [
        port.address.to_string(),
        port.service.map_or("-".into(), |service| service.to_string()),
        port.pid.to_string(),
        port.uid.to_string(),
        port.inbound_bytes.to_string(),
        port.outbound_bytes.to_string(),
        port.check_in_ms.map_or("-".into(), |period| format!("{period}ms")),
        port.fenced.map_or("open".into(), |reason| format!("fenced: {reason}")),
    ]
}
