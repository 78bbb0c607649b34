//! Fence agents: their file, and running one.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::MetadataExt;
use std::process::Child;
use std::time::Duration;

use anyhow::{ensure, Context, Result};
use hidra::{BootTime, NodeId};
use hidra_cli::child_command;
use hidra_services_core::Agents;
use nix::sys::memfd::{memfd_create, MFdFlags};
use nix::sys::signal::{killpg, Signal};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::rooted;
use super::source::{digest, is_word, span_or, Parameters, Source, Span};

/// An agent would take its action from any of these, and `status` succeeds too.
const RESERVED: [&str; 4] = ["action", "option", "operation", "mode"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FencingFile {
    startup_delay: Option<Span>,
    #[serde(default)]
    node: Vec<Spanned<NodeTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeTable {
    id: NodeId,
    agent: String,
    #[serde(default)]
    action: Action,
    timeout: Option<Span>,
    #[serde(default)]
    parameters: Parameters,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    #[default]
    Reboot,
    Off,
}

#[derive(Default, Serialize)]
pub struct FenceAgents {
    startup_delay: Duration,
    agents: Vec<Agent>,
}

#[derive(Serialize)]
pub struct Agent {
    pub node: NodeId,
    pub program: String,
    action: Action,
    timeout: Duration,
    parameters: Parameters,
}

impl FenceAgents {
    pub fn read() -> Result<Option<Source>> {
        let path = rooted("etc/hidra/fencing.toml");
        if !path.try_exists()? {
            return Ok(None);
        }
        let (source, name) = (Source::read(&path)?, path.display());
        ensure!(
            fs::metadata(&path)?.mode() & 0o004 == 0,
            "anybody can read the passwords in {name}; run: chmod 600 {name}"
        );
        Ok(Some(source))
    }

    pub fn parse(source: &Source) -> Result<Self> {
        let (file, mut agents): (FencingFile, Vec<Agent>) = (source.parse()?, Vec::new());
        for table in file.node {
            let (span, NodeTable { id, agent, action, timeout, parameters }) =
                (table.span(), table.into_inner());
            let fault = match &parameters.0 {
                _ if agents.iter().any(|it| it.node == id) => "this node has an agent already",
                _ if !is_word(&agent, "_-./") => {
                    "`agent` is the name or the path of a program, such as fence_ipmilan"
                }
                all if RESERVED.iter().any(|it| all.contains_key(*it)) => {
                    "the action is no parameter; write `action` beside `agent`"
                }
                all if all.values().any(|it| it.contains(['\n', '\r'])) => {
                    "a parameter cannot have a line break"
                }
                _ => "",
            };
            if !fault.is_empty() {
                return Err(source.error(span, fault));
            }
            agents.push(Agent {
                node: id,
                program: agent,
                action,
                timeout: span_or(timeout, 60),
                parameters,
            });
        }
        agents.sort_by_key(|it| it.node);
        Ok(Self { startup_delay: span_or(file.startup_delay, 20), agents })
    }

    pub fn all(&self) -> &[Agent] {
        &self.agents
    }

    pub fn of(&self, node: NodeId) -> Option<&Agent> {
        self.agents.iter().find(|it| it.node == node)
    }

    /// How long it takes at most until an agent that works has fenced a node.
    pub fn allowance(&self) -> Duration {
        self.startup_delay + self.agents.iter().map(|it| it.timeout).max().unwrap_or_default()
    }

    pub fn for_manager(&self) -> Agents {
        let nodes = self.agents.iter().map(|it| it.node).collect();
        let digest = if self.agents.is_empty() { 0 } else { digest(self) };
        Agents { digest, nodes, startup_delay: self.startup_delay }
    }
}

/// An agent at work. Dropping it kills it.
pub struct Running {
    child: Child,
    deadline: BootTime,
    output: File,
}

impl Agent {
    pub fn fence(&self) -> Result<Running> {
        self.start(if matches!(self.action, Action::Off) { "off" } else { "reboot" })
    }

    /// Asks only whether the device answers.
    pub fn monitor(&self) -> Result<Running> {
        self.start("monitor")
    }

    /// The parameters go to its input, where other users cannot see them.
    fn start(&self, action: &str) -> Result<Running> {
        let in_memory = || memfd_create("fence agent", MFdFlags::MFD_CLOEXEC).map(File::from);
        let (mut input, output) = (in_memory()?, in_memory()?);
        self.parameters.0.iter().try_for_each(|(name, value)| writeln!(input, "{name}={value}"))?;
        writeln!(input, "action={action}")?;
        input.rewind()?;
        let mut command = child_command(&[self.program.clone().into()]);
        let child =
            command.stdin(input).stdout(output.try_clone()?).stderr(output.try_clone()?).spawn();
        let child = child.with_context(|| format!("cannot run {}", self.program))?;
        Ok(Running { child, deadline: BootTime::now() + self.timeout, output })
    }
}

impl Running {
    pub fn outcome(&mut self) -> Option<Result<(), String>> {
        match self.child.try_wait() {
            Ok(Some(status)) if status.success() => Some(Ok(())),
            Ok(Some(status)) => {
                let said = self
                    .output
                    .rewind()
                    .and_then(|()| io::read_to_string(&self.output))
                    .unwrap_or_default();
                let last =
                    said.lines().map(str::trim).rfind(|it| !it.is_empty()).unwrap_or_default();
                Some(Err(format!("the agent failed ({status}): {last:.200}")))
            }
            Ok(None) => {
                self.deadline.remaining().is_zero().then(|| Err("the agent took too long".into()))
            }
            Err(error) => Some(Err(error.to_string())),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL);
            let _ = self.child.wait();
        }
    }
}
