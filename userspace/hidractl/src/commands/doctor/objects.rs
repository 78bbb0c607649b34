//! Whether the cluster's objects can be called, and have all their copies.

use hidra::Status;
use hidra_orb::Binding;

use super::{Finding, Verdict};
use crate::commands::objects;
use crate::output::printable;

/// Asking takes a port, which only a node that serves and is no witness can open.
pub fn examine(status: &Status) -> Vec<Finding> {
    if !status.open || status.witnesses.contains(status.node) {
        return Vec::new();
    }
    let bindings = match objects::survey() {
        Ok(bindings) => bindings,
        Err(error) => {
            return vec![Verdict::Warning.on("objects", error.context("they cannot be asked"))]
        }
    };
    let mut findings = Vec::from_iter(bindings.iter().filter_map(fault));
    if findings.is_empty() {
        let text = match bindings.iter().any(|it| it.replication.is_some()) {
            true => "each replicated object serves, and has all its copies",
            false => "no replica of any object runs",
        };
        findings.push(Verdict::Ok.on("objects", text));
    }
    findings
}

fn fault(Binding { name, interface, address, replication, .. }: &Binding) -> Option<Finding> {
    let (verdict, text) = match (replication, interface) {
        (Some(object), _) => (Verdict::Failure, object.trouble()?),
        (None, None) => (Verdict::Warning, format!("does not answer on node {}", address.node)),
        (None, Some(_)) => return None,
    };
    Some(verdict.on("objects", printable(&format!("{name} {text}"))))
}
