//! `hidractl doctor`: looks for what keeps a node from running well, and says what to do.

mod corosync;
mod host;
mod objects;
mod running;
mod services;

use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use hidra::config::Config;
use hidra::{Backend, Node};
use serde::Serialize;

use super::check;
use super::objects::word;
use crate::output::{table, Format};
use crate::values::ConfigFile;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: ConfigFile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ok,
    Warning,
    Failure,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    verdict: Verdict,
    text: String,
}

impl Verdict {
    fn on(self, check: &'static str, text: impl Display) -> Finding {
        Finding { check, verdict: self, text: format!("{text:#}") }
    }
}

pub fn run(args: &Args, format: Format) -> Result<ExitCode> {
    let findings = examine(args)?;
    format.print(&findings, || {
        let row = |it: &Finding| [it.check.into(), word(it.verdict), it.text.clone()];
        table(["CHECK", "VERDICT", ""], findings.iter().map(row))
    })?;
    let has_failed = findings.iter().any(|it| it.verdict == Verdict::Failure);
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// A check whose subject is missing is left out, and the others go on.
fn examine(args: &Args) -> Result<Vec<Finding>> {
    let (config, node, mut findings) = (args.file.load(), Node::open(), Vec::new());
    let backend = node.as_ref().ok().map(Node::version).transpose()?.map(|it| it.backend);
    let status = node.as_ref().ok().map(Node::status).transpose()?;
    let wanted = config.as_ref().ok().map(Config::backend).or(backend).unwrap_or(Backend::Module);
    if wanted == Backend::Module {
        findings.push(host::kernel(backend == Some(Backend::Module))?);
        findings.extend(host::next_kernel(Path::new("/")));
    }
    findings.push(match &node {
        Err(error) => Verdict::Failure.on("backend", error),
        Ok(_) if backend == Some(wanted) => Verdict::Ok.on("backend", format!("the {wanted} runs")),
        Ok(_) => Verdict::Failure.on("backend", format!("the configuration is for the {wanted}, and the other runs; see HIDRA_SOCKET, or change the addresses")),
    });
    match &config {
        Err(error) => findings.push(Verdict::Failure.on("configuration", error)),
        Ok(config) => {
            let path = args.file.path.display();
            findings.push(Verdict::Ok.on("configuration", format!("{path} is valid")));
            let warnings = check::warnings(config).into_iter();
            findings.extend(warnings.map(|text| Verdict::Warning.on("configuration", text)));
            let running = status.as_ref().filter(|it| it.down_reason.is_none());
            findings.extend(host::interfaces(config, running));
            findings.extend(host::keys(config, running));
            let lease = running.map_or(config.lease(), |it| it.lease);
            findings.extend(corosync::examine(Path::new("/"), config, lease));
        }
    }
    if let (Ok(node), Some(status)) = (&node, &status) {
        let counters = crate::advice::present_counters(node, status)?;
        findings.extend(running::examine(status, &counters, &node.links()?));
        findings.extend(services::examine());
        findings.extend(objects::examine(status));
    }
    Ok(findings)
}
