//! Whether each service runs, and could fail over.

use hidra_services_core::State;

use super::{Finding, Verdict};
use crate::commands::objects::word;
use crate::commands::service::{faults, remarks};
use crate::output::printable;
use crate::services::board::Board;

pub fn examine() -> Vec<Finding> {
    let status = match Board::status() {
        Ok(status) => status,
        Err(error) => {
            return Vec::from_iter(
                Board::is_expected().then(|| Verdict::Failure.on("services", error)),
            )
        }
    };
    let mut findings = Vec::new();
    for it in &status.services {
        let verdict = match it.state {
            State::Running | State::Stopped => continue,
            State::Down | State::Waiting => Verdict::Failure,
            State::Starting | State::Stopping | State::Unmanaged => Verdict::Warning,
        };
        findings.push(verdict.on(
            "services",
            printable(&format!("{} is {}: {}", it.name, word(it.state), it.reason)),
        ));
    }
    findings.extend(faults(&status).into_iter().map(|it| Verdict::Failure.on("services", it)));
    findings.extend(remarks(&status).into_iter().map(|it| Verdict::Warning.on("services", it)));
    if findings.is_empty() {
        findings.push(
            Verdict::Ok.on(
                "services",
                "each runs unless it was stopped, and all nodes have the same files",
            ),
        );
    }
    findings
}
