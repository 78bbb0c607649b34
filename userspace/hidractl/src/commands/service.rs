//! `hidractl service` and `hidractl drain`: what runs where, and an operator's choices about that.

use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{bail, ensure, Context, Result};
use hidra::{BootTime, Node, NodeId};
use hidra_services_core::{name_nodes, Choice, Mode, ServiceStatus, State, Status};

use super::objects::word;
use crate::output::{printable, table, Format};
use crate::services::board::Board;
use crate::services::control::{ask, Request};
use crate::services::files::{self, Configuration};
use crate::services::resources::run_helper;
use crate::services::{holder, manager};
use crate::values::duration;

const POLL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Args)]
struct Waiting {
    /// How long to wait until it is done. The choice holds either way
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = duration)]
    timeout: Duration,
}

#[derive(clap::Args)]
struct Named {
    /// The service
    name: String,
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show who runs what, and why. This is the default
    List,
    /// Validate this node's files, and ask each fence agent whether its device answers
    Check,
    /// Have all nodes read their files again
    Reload,
    /// Run a service, also one that was stopped or unmanaged, and forget where it has failed
    Start(Named),
    /// Stop a service, and those that must be with it
    Stop(Named),
    /// Leave a service as it is, with no check, restart or move, until `start` or `stop`
    Unmanage(Named),
    /// Have a service run on a node whenever that node can take it
    Move {
        #[command(flatten)]
        service: Named,
        /// The node's id
        #[arg(required_unless_present = "clear")]
        node: Option<NodeId>,
        /// Undo an earlier move, so that the service's file decides again
        #[arg(long, conflicts_with = "node")]
        clear: bool,
    },
    /// Vouch that an absent node is off, when it cannot be fenced. If it is not, data can be destroyed
    ConfirmOff {
        /// The node's id
        node: NodeId,
    },
    /// Run this node's manager. Its services go on when it ends
    Manager,
    #[command(hide = true)]
    Hold { name: String },
    #[command(hide = true)]
    Clean { name: String },
    #[command(hide = true)]
    Helper,
}

#[derive(clap::Args)]
pub struct DrainArgs {
    /// The node's id [default: this node]
    node: Option<NodeId>,
    /// Let the node run services again
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    waiting: Waiting,
}

pub fn run(args: Args, format: Format) -> Result<ExitCode> {
    let set = |it: &Named, mode, goal| {
        ask(&Request::Choose(Choice::Mode(it.name.clone(), mode)))?;
        it.await_state(format, |it| it.state == goal)
    };
    match args.command.unwrap_or(Command::List) {
        Command::List => show(&Board::status()?, format)?,
        Command::Check => check(format)?,
        Command::Reload => reload(format)?,
        Command::Start(it) => set(&it, Mode::Started, State::Running)?,
        Command::Stop(it) => set(&it, Mode::Stopped, State::Stopped)?,
        Command::Unmanage(it) => set(&it, Mode::Unmanaged, State::Unmanaged)?,
        Command::Move { service, node, .. } => {
            ask(&Request::Choose(Choice::Move(service.name.clone(), node)))?;
            service.await_state(format, |it| it.state.is_healthy() && it.node == it.target)?;
            let status = service.find(Board::status()?)?;
            let is_there = node.is_none() || status.node == node;
            ensure!(
                is_there,
                "the move is noted, but {} is not there: {}",
                service.name,
                printable(&status.reason)
            );
        }
        Command::ConfirmOff { node } => {
            ask(&Request::ConfirmOff(node))?;
            note!("node {node} counts as fenced until it is back");
        }
        Command::Manager => manager::run()?,
        Command::Hold { name } => holder::run(&name, true)?,
        Command::Clean { name } => holder::run(&name, false)?,
        Command::Helper => return run_helper(),
    }
    Ok(ExitCode::SUCCESS)
}

pub fn drain(args: &DrainArgs, format: Format) -> Result<()> {
    let node = args.node.map_or_else(|| anyhow::Ok(Node::open()?.status()?.node), Ok)?;
    if args.undo && Board::status().is_ok_and(|it| !it.drained.contains(&node)) {
        note!("node {node} was not drained");
    }
    ask(&Request::Choose(Choice::Drain(node, !args.undo)))?;
    let is_settled = |it: &ServiceStatus| {
        it.node == it.target && (it.state.is_healthy() || it.state == State::Down)
    };
    let status = args.waiting.until(format, |it| it.services.iter().all(is_settled))?;
    match status.services.iter().find(|it| it.node == Some(node) && !args.undo) {
        Some(it) => bail!("node {node} still has {}: {}", it.name, printable(&it.reason)),
        None => Ok(()),
    }
}

impl Waiting {
    /// Shows the status in the end. A view change may leave the node without one for a moment.
    fn until(&self, format: Format, is_done: impl Fn(&Status) -> bool) -> Result<Status> {
        let deadline = BootTime::now() + self.timeout;
        loop {
            let status = Board::status();
            let has_succeeded = status.as_ref().is_ok_and(&is_done);
            if has_succeeded || deadline.remaining().is_zero() {
                let status = status?;
                show(&status, format)?;
                ensure!(has_succeeded, "the choice holds, but it has not been carried out yet");
                return Ok(status);
            }
            thread::sleep(POLL);
        }
    }
}

impl Named {
    fn find(&self, status: Status) -> Result<ServiceStatus> {
        status
            .services
            .into_iter()
            .find(|it| it.name == self.name)
            .context("the service has been removed")
    }

    fn await_state(&self, format: Format, is_done: impl Fn(&ServiceStatus) -> bool) -> Result<()> {
        let is_over = |it: &Status| {
            self.find(it.clone()).map_or(true, |it| is_done(&it) || it.state == State::Down)
        };
        let service = self.find(self.waiting.until(format, is_over)?)?;
        ensure!(is_done(&service), "{} is down: {}", self.name, printable(&service.reason));
        Ok(())
    }
}

fn show(status: &Status, format: Format) -> Result<()> {
    format.print(status, || render(status))
}

pub fn render(status: &Status) -> String {
    let row = |it: &ServiceStatus| {
        let node = match (it.node, it.target) {
            (node, Some(target)) if node != Some(target) => {
                format!("{}-> {target}", node.map(|it| format!("{it} ")).unwrap_or_default())
            }
            (node, _) => node.map_or("-".into(), |it| it.to_string()),
        };
        [it.name.clone(), word(it.state), node, it.restarts.to_string(), printable(&it.reason)]
    };
    let services = match &status.services[..] {
        [] => format!("There are no services. Each is a file in {}.", files::folder().display()),
        all => table(["SERVICE", "STATE", "NODE", "RESTARTS", "WHY"], all.iter().map(row)),
    };
    let remarks = Vec::from_iter(faults(status).into_iter().chain(remarks(status))).join("\n");
    format!("{services}\n\n{remarks}").trim_end().into()
}

/// What needs an operator, beyond a service that does not run.
pub fn faults(status: &Status) -> Vec<String> {
    let mut faults = Vec::new();
    for it in status.services.iter().filter(|it| !it.differs.is_empty()) {
        faults.push(format!("The file of {} on {} is not the one that counts; give all nodes the same, and run `hidractl service reload`", it.name, name_nodes(&it.differs)));
    }
    if !status.fencing_differs.is_empty() {
        faults.push(format!(
            "fencing.toml differs from this node's on {}",
            name_nodes(&status.fencing_differs)
        ));
    }
    if !status.without_manager.is_empty() {
        faults.push(format!("No manager runs on {}", name_nodes(&status.without_manager)));
    }
    faults.extend(
        status
            .file_errors
            .iter()
            .map(|(node, it)| format!("Node {node} goes by its last good files: {it}")),
    );
    faults.extend(
        status
            .fence_failures
            .iter()
            .map(|(node, it)| format!("Node {node} could not be fenced: {it}")),
    );
    faults.iter().map(|it| printable(it)).collect()
}

/// What an operator should not forget.
pub fn remarks(status: &Status) -> Vec<String> {
    let mut remarks =
        Vec::from_iter(status.drained.iter().map(|it| format!("Node {it} is drained")));
    for ServiceStatus { name, failures, error, .. } in &status.services {
        remarks.extend(
            failures
                .iter()
                .map(|(node, cause)| format!("{name} has failed on node {node}: {cause}")),
        );
        remarks.extend(
            error
                .iter()
                .filter(|it| !failures.values().any(|cause| cause == *it))
                .map(|it| format!("{name}: {it}")),
        );
    }
    remarks.iter().map(|it| printable(it)).collect()
}

fn load() -> Result<Configuration> {
    Configuration::load(Node::open().and_then(|it| it.status()).ok().as_ref())
}

fn check(format: Format) -> Result<()> {
    let configuration = load()?;
    let ignored = files::list()?.1.into_iter();
    let mut warnings =
        Vec::from_iter(ignored.map(|it| {
            format!("{} is ignored, since its name does not end in .toml", it.display())
        }));
    for (name, definition) in &configuration.services {
        for (resource, span) in definition.resources.iter().zip(&definition.spans.resources) {
            let lack = resource.lack();
            let source = &configuration.sources.services[name];
            warnings.extend(
                lack.map(|it| {
                    source.error(span.clone(), format!("on this node, {it}")).to_string()
                }),
            );
        }
    }
    for agent in configuration.agents.all() {
        let outcome =
            agent.monitor().map_err(|it| format!("{it:#}")).and_then(|mut running| loop {
                thread::sleep(POLL);
                if let Some(outcome) = running.outcome() {
                    break outcome;
                }
            });
        warnings.extend(
            outcome.err().map(|it| format!("this node could not fence node {}: {it}", agent.node)),
        );
    }
    let agents = configuration.agents.all().len();
    let names = Vec::from_iter(configuration.services.keys().map(String::as_str));
    format.print(&serde_json::json!({ "services": names, "warnings": warnings }), || {
        let verdict = match &names[..] {
            [] => format!("{} has no services.", files::folder().display()),
            names => format!("The files are valid: {}.", names.join(", ")),
        };
        let warnings = warnings.iter().map(|it| format!("\nwarning: {}", printable(it)));
        let asked =
            (agents > 0).then(|| format!("\nThe fence agents of {agents} nodes were asked."));
        String::from_iter([verdict].into_iter().chain(asked).chain(warnings))
    })
}

/// This node's files are checked first, so that a mistake in all copies is told once and reaches no node.
fn reload(format: Format) -> Result<()> {
    load().context("nothing was changed")?;
    ask(&Request::Choose(Choice::Reload))?;
    let status = Board::status()?;
    show(&status, format)?;
    ensure!(status.file_errors.is_empty(), "some nodes have refused their files");
    Ok(())
}
