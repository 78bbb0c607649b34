//! `hidractl elect`: runs a command on exactly one node.
//!
//! Contenders join a group, and the oldest member runs the command. Its copy is dead at most one
//! grace after it last knew itself a member, which `confined` sees to. A successor waits that
//! long, which `succession` sees to.

mod confined;
mod succession;

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{ensure, Result};
use hidra::{Address, BootTime, Delivery, Endpoint, Error, Inbox, Node, Port, PortOptions};
use hidra::{SocketProblem, Status, Wait};
use nix::sys::signal::Signal;

use self::confined::{Confined, DeadMan, Ending, SIGNALLED};
use self::succession::{announcement, longest_grace, Succession};
use crate::signals::{child_command, Signals};
use crate::values::duration;

/// How often to look again at what gives no notice: the lease, and room to send.
const RETRY: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct Args {
    /// The election's name, the same for all contenders
    name: String,
    /// How long the command may outlive this node's lease [default: one lease]
    #[arg(long, value_name = "TIME", value_parser = period)]
    grace: Option<Duration>,
    /// How long a killed command may take to be gone. Give all contenders the same
    #[arg(long, value_name = "TIME", default_value = "250ms", value_parser = duration)]
    stop_time: Duration,
    /// How long hidractl may hang before it loses its place
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = period)]
    check_in: Duration,
    /// How long the command has between SIGTERM and SIGKILL when hidractl is asked to stop
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    kill_after: Duration,
    /// The command and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

fn period(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(20)..=Duration::from_secs(3600);
    Some(duration(text)?)
        .filter(|it| allowed.contains(it))
        .ok_or("it must be at least 20ms, and at most 1h")
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let signals = Signals::catch()?;
    // Only a backend that was once there is waited for.
    let endpoint = Endpoint::find()?;
    Node::open_at(&endpoint)?;
    // Outlives each contender, so that a request to stop is not forgotten with a fenced port.
    let mut kill_at = None;
    while kill_at.is_none() {
        let Some((port, node, lease)) = open_port(args, &endpoint, &signals)? else { break };
        let outcome = Contender::join(args, &port, &node, lease, &signals)
            .and_then(|mut contender| contender.run(&mut kill_at));
        // The copy is gone by now, so the port may be closed or dropped.
        match outcome {
            Ok(ending @ (Ending::Exited(code) | Ending::Abandoned(code))) => {
                let is_asked = kill_at.is_some();
                // What a signal cut off has not cleaned up, so that counts as a death.
                let obeyed = is_asked && code == SIGNALLED + Signal::SIGTERM as u8;
                if ending == Ending::Exited(code) && (code < SIGNALLED || obeyed) {
                    // If this fails, the others only wait longer.
                    let _ = port.close();
                }
                return Ok(if is_asked { ExitCode::SUCCESS } else { code.into() });
            }
            Ok(Ending::Killed) => note!("the command of {} was killed", args.name),
            Err(error) if matches!(error.downcast_ref(), Some(Error::Fenced)) => {
                note!("lost the place in {}; no copy runs here", args.name);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Waits until the node is a member, through any restart of its daemon. Gives a port, its node and
/// the length of the lease, or `None` if asked to stop first.
fn open_port(
    args: &Args,
    at: &Endpoint,
    signals: &Signals,
) -> Result<Option<(Port, Node, Duration)>> {
    let mut has_told = false;
    loop {
        let mut events = None;
        let opened = Node::open_at(at).and_then(|node| {
            let node = events.insert(node);
            let port = Port::open_at(at, PortOptions::default().check_in(args.check_in))?;
            Ok((port, node.status()?.lease))
        });
        match opened {
            Err(Error::NotMember | Error::Fenced | Error::DaemonGone) => {}
            Err(Error::Socket {
                problem: SocketProblem::Absent | SocketProblem::Silent, ..
            }) => {}
            opened => {
                let (port, lease) = opened?;
                return Ok(events.map(|node| (port, node, lease)));
            }
        }
        if !std::mem::replace(&mut has_told, true) {
            note!("waiting for this node to join a view");
        }
        if signals.sleep(events.as_ref().map(AsFd::as_fd), Some(args.check_in))? {
            return Ok(None);
        }
    }
}

/// One stay in the group.
struct Contender<'a> {
    args: &'a Args,
    port: &'a Port,
    node: &'a Node,
    signals: &'a Signals,
    grace: Duration,
    succession: Succession,
    inbox: Inbox,
    /// Younger members that have yet to be told our grace.
    untold: Vec<Address>,
    copy: Option<Confined>,
}

impl<'a> Contender<'a> {
    fn join(
        args: &'a Args,
        port: &'a Port,
        node: &'a Node,
        lease: Duration,
        signals: &'a Signals,
    ) -> Result<Self> {
        let (grace, longest) = (args.grace.unwrap_or(lease), longest_grace(lease));
        ensure!(
            grace <= longest,
            "--grace is longer than successors wait; use at most {longest:?}, or configure a longer lease"
        );
        port.join(&args.name)?;
        note!("joining {} through the {}", args.name, port.backend());
        Ok(Self {
            args,
            port,
            node,
            signals,
            grace,
            succession: Succession::new(port.address(), lease, args.stop_time),
            inbox: Inbox::default(),
            untold: Vec::new(),
            copy: None,
        })
    }

    /// Contends until the copy ends. `kill_at` is set once hidractl is asked to stop.
    fn run(&mut self, kill_at: &mut Option<BootTime>) -> Result<Ending> {
        loop {
            self.port.check_in()?;
            self.check_grace()?;
            self.receive()?;
            self.announce();
            let mut nap = if self.untold.is_empty() { self.args.check_in / 4 } else { RETRY };
            match (&mut self.copy, self.succession.turn()) {
                (Some(copy), _) => {
                    if let Some(ending) = copy.ending()? {
                        return Ok(ending);
                    }
                }
                (None, Some((token, start)))
                    if start <= BootTime::now() && self.port.may_serve() =>
                {
                    self.start(token)?;
                }
                (None, Some((_, start))) => nap = nap.min(start.remaining().max(RETRY)),
                (None, None) => {}
            }
            match kill_at.map(BootTime::remaining) {
                Some(Duration::ZERO) => return Ok(Ending::Killed),
                remaining => nap = nap.min(remaining.unwrap_or(nap)),
            }

            if self.signals.sleep(Some(self.port.as_fd()), Some(nap))? {
                // A second request does not wait.
                let patience =
                    if kill_at.is_none() { self.args.kill_after } else { Duration::ZERO };
                *kill_at = Some(BootTime::now() + patience);
                match &self.copy {
                    Some(copy) => copy.terminate()?,
                    None => return Ok(Ending::Exited(0)),
                }
            }
        }
    }

    /// Gives up the place once the lease has become so short that newcomers would not wait out our
    /// grace.
    fn check_grace(&self) -> Result<()> {
        let is_too_long =
            |status: Status| status.quorate && self.grace > longest_grace(status.lease);
        if self.node.status().is_ok_and(is_too_long) {
            note!("the lease has become too short for a grace of {:?}", self.grace);
            return Err(Error::Fenced.into());
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<()> {
        let deliveries = match self.port.receive(&mut self.inbox, Wait::Never) {
            Err(Error::TimedOut) => return Ok(()),
            received => received?,
        };
        let (now, ours) = (BootTime::now(), self.port.address());
        for delivery in deliveries {
            match delivery {
                Delivery::Joined { address, stamp, .. } => {
                    if self.succession.joined(address, stamp, now) {
                        self.untold.push(address);
                    } else if address == ours {
                        note!("contending for {} as port {ours}", self.args.name);
                    }
                }
                Delivery::Left { address, .. } if address == ours => {
                    return Err(Error::Fenced.into())
                }
                Delivery::Left { address, reason, .. } => {
                    self.succession.left(address, reason, now);
                    self.untold.retain(|&member| member != address);
                }
                Delivery::Message { from, bytes } => self.succession.heard(from, bytes),
                Delivery::Fenced { .. } => return Err(Error::Fenced.into()),
                _ => {}
            }
        }
        Ok(())
    }

    /// A member that cannot be told assumes the longest grace, so failures do not matter.
    fn announce(&mut self) {
        let message = announcement(self.grace);
        self.untold.retain(|&member| {
            matches!(self.port.send(member, &message, Wait::Never), Err(Error::TimedOut))
        });
    }

    fn start(&mut self, token: u64) -> Result<()> {
        note!("elected for {} with token {token}", self.args.name);
        let mut command = child_command(&self.args.command);
        command
            .env("HIDRA_TOKEN", token.to_string())
            .env("HIDRA_GROUP", &self.args.name)
            .env("HIDRA_NODE", self.port.address().node.to_string());
        // The grace counts from now at the latest, since a goodbye can end the lease at any time.
        let deadline = || self.port.lease().map(|it| it.now.min(it.member_until) + self.grace);
        let dead_man = DeadMan { deadline, period: self.grace / 8 };
        self.copy = Some(Confined::start(command, dead_man, self.signals)?);
        Ok(())
    }
}
