//! `hidractl elect`: runs a command on exactly one node.
//!
//! Contenders join a group, and the oldest member runs the command. Its copy is dead at most one
//! grace after it last knew itself a member, which `confined` sees to. A successor waits that
//! long, which [`Succession`] sees to. The holders of services rest on the same two.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{ensure, Result};
use hidra::{Address, BootTime, Delivery, Endpoint, Error, Inbox, Node, Port, PortOptions};
use hidra::{SocketProblem, Status, Wait};
use hidra_cli::{child_command, Signals};
use hidra_services_core::{longest_grace, Change, Departure, Succession, Time, Timing};
use nix::sys::signal::Signal;

use crate::services::confined::{Confined, Ending, KillTimer, SIGNALLED};
use crate::services::{change_of, now, peer_of};
use crate::values::duration;

/// How often to look again at what gives no notice: the lease, and room to send.
const RETRY: Duration = Duration::from_millis(10);
/// What daemons take as a request to reload, or to open their logs again.
const PASSED_ON: [Signal; 3] = [Signal::SIGHUP, Signal::SIGUSR1, Signal::SIGUSR2];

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
    /// How long the command has between SIGTERM and SIGKILL, when hidractl or its node is to stop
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
    let signals = Signals::catch(&PASSED_ON)?;
    // Only a backend that was once there is waited for.
    let endpoint = Endpoint::find()?;
    Node::open_at(&endpoint)?;
    // Outlives each contender, so that a request to stop is not forgotten with a fenced port.
    let mut stop = Stop::default();
    while !stop.is_final {
        stop.kill_at = None;
        let Some((port, node, lease)) = open_port(args, &endpoint, &signals)? else { break };
        let outcome = Contender::join(args, &port, &node, lease, &signals)
            .and_then(|mut contender| contender.run(&mut stop));
        // The copy is gone by now, so the port may be closed or dropped.
        match outcome {
            Ok(ending @ (Ending::Exited(code) | Ending::Abandoned(code))) => {
                let is_asked = stop.kill_at.is_some();
                // What a signal cut off has not cleaned up, so that counts as a death.
                let obeyed = is_asked && code == SIGNALLED + Signal::SIGTERM as u8;
                if ending == Ending::Exited(code) && (code < SIGNALLED || obeyed) {
                    // If this fails, the others only wait longer.
                    let _ = port.close();
                }
                if !is_asked {
                    return Ok(code.into());
                }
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

/// A request to stop the command.
#[derive(Default)]
struct Stop {
    /// When it is killed.
    kill_at: Option<BootTime>,
    /// Whether hidractl is to end too. Otherwise the node is going down, and may come back.
    is_final: bool,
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
            let options = PortOptions::default().check_in(args.check_in).reserve().yields();
            let port = Port::open_at(at, options)?;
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
        if signals.sleep(events.as_ref().map(AsFd::as_fd), Some(args.check_in))?.stop {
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
    /// That of a predecessor which has not told its own.
    assumed: Timing,
    /// The line up to our own place.
    succession: Succession,
    /// Whether a predecessor may have been lost with its node.
    awaits_reset: bool,
    inbox: Inbox,
    /// Younger members that have yet to be told our grace.
    untold: Vec<Address>,
    copy: Option<Confined>,
    /// Whether the node waits for us to leave, so that it can go down.
    is_draining: bool,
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
        port.join_reserved(&args.name)?;
        note!("joining {} through the {}", args.name, port.backend());
        Ok(Self {
            args,
            port,
            node,
            signals,
            grace,
            assumed: Timing { grace: longest, stop_time: args.stop_time },
            succession: Succession::default(),
            awaits_reset: true,
            inbox: Inbox::default(),
            untold: Vec::new(),
            copy: None,
            is_draining: false,
        })
    }

    /// Contends until the copy ends.
    fn run(&mut self, stop: &mut Stop) -> Result<Ending> {
        loop {
            self.port.check_in()?;
            self.check_grace()?;
            self.receive()?;
            self.announce();
            if (stop.is_final || self.is_draining) && stop.kill_at.is_none() {
                if self.is_draining {
                    note!("leaving {}, since this node is going down", self.args.name);
                }
                stop.kill_at = Some(BootTime::now() + self.args.kill_after);
                match &self.copy {
                    Some(copy) => copy.terminate()?,
                    None => return Ok(Ending::Exited(0)),
                }
            }
            let mut nap = if self.untold.is_empty() { self.args.check_in / 4 } else { RETRY };
            let turn = self.succession.turn().filter(|it| it.0 == peer_of(self.port.address()));
            match (&mut self.copy, turn) {
                (Some(copy), _) => {
                    if let Some(ending) = copy.ending()? {
                        return Ok(ending);
                    }
                }
                (None, Some((_, token, start))) => match self.wait_before(start)? {
                    Duration::ZERO if self.port.may_serve() => self.start(token)?,
                    wait => nap = nap.min(wait.max(RETRY)),
                },
                (None, None) => {}
            }
            match stop.kill_at.map(BootTime::remaining) {
                Some(Duration::ZERO) => return Ok(Ending::Killed),
                remaining => nap = nap.min(remaining.unwrap_or(nap)),
            }

            let caught = self.signals.sleep(Some(self.port.as_fd()), Some(nap))?;
            if let Some(copy) = &self.copy {
                caught.others.into_iter().try_for_each(|signal| copy.pass(signal))?;
            }
            // A second signal does not wait.
            if caught.stop && std::mem::replace(&mut stop.is_final, true) {
                return Ok(Ending::Killed);
            }
        }
    }

    /// How long it is until `start`, and until a predecessor's node has been reset.
    fn wait_before(&mut self, start: Time) -> Result<Duration> {
        let fencing_left = match self.node.status() {
            Err(Error::DaemonGone) => return Err(Error::Fenced.into()),
            status => status?.fencing_left,
        };
        self.awaits_reset &= !fencing_left.is_zero();
        Ok(start.saturating_sub(now()).max(if self.awaits_reset {
            fencing_left
        } else {
            Duration::ZERO
        }))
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
        let (now, ours) = (now(), self.port.address());
        for delivery in deliveries {
            match delivery {
                Delivery::Joined { address, .. } if self.succession.has_begun() => {
                    self.untold.push(address)
                }
                Delivery::Joined { address, stamp, .. } => {
                    self.succession.joined(peer_of(address), stamp);
                    if address == ours {
                        note!("contending for {} as port {ours}", self.args.name);
                        self.succession.begin(now, self.assumed);
                    }
                }
                Delivery::Left { address, .. } if address == ours => {
                    return Err(Error::Fenced.into())
                }
                Delivery::Left { address, .. } => {
                    if let Some((_, Change { peer, departure: Some(departure), .. })) =
                        change_of(delivery)
                    {
                        let was_first = self.succession.left(peer, departure, now, self.assumed);
                        self.awaits_reset |= was_first && departure != Departure::Closed;
                    }
                    self.untold.retain(|&member| member != address);
                }
                Delivery::Message { from, bytes } => {
                    for &nanos in bytes.first_chunk().iter() {
                        let grace = Duration::from_nanos(u64::from_be_bytes(*nanos));
                        self.succession.heard(peer_of(from), Timing { grace, ..self.assumed });
                    }
                }
                Delivery::Fenced { .. } => return Err(Error::Fenced.into()),
                Delivery::Drain => self.is_draining = true,
                _ => {}
            }
        }
        Ok(())
    }

    /// The message is the grace's nanoseconds, big-endian, and later releases may append to it.
    /// A member that cannot be told assumes the longest grace, so failures do not matter.
    fn announce(&mut self) {
        let message = (self.grace.as_nanos() as u64).to_be_bytes();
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
        let kill_timer = KillTimer::of_lease(self.port, self.grace);
        self.copy = Some(Confined::start(command, kill_timer, self.signals)?);
        Ok(())
    }
}
