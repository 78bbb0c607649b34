//! A manager's life with one port.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::Result;
use hidra::{BootTime, Delivery, Error, EventKind, Inbox, Membership, Node, NodeId, Port};
use hidra::{PortOptions, SocketProblem, Status, Wait};
use hidra_services_core::{
    group_of, longest_grace, Action, Choice, Choices, Job, Manager, Nodes, View, MANAGERS,
};

use super::{answer, Host, PERIOD};
use crate::commands::history;
use crate::services::agents::Running;
use crate::services::confined::lapse_of;
use crate::services::control::{Request, PATIENCE};
use crate::services::records::{self, Contents};
use crate::services::{change_of, now, offer, own_command, peer_of};

/// How often to look again at what gives no notice: the disk, and room to send.
const RETRY: Duration = Duration::from_millis(2);

pub struct Session {
    port: Port,
    node: Node,
    inbox: Inbox,
    core: Manager,
    /// The services, by their memberships.
    groups: HashMap<Membership, String>,
    agents: BTreeMap<NodeId, Running>,
    /// The operators who wait for a choice to be confirmed, and until when.
    awaited: Vec<(UnixStream, Choices, BootTime)>,
    /// The request that the files were last read for.
    reloaded: (u64, NodeId),
    /// The nodes that an earlier session knew to be fenced, until the first turn.
    inherited: Nodes,
    is_leaving: bool,
}

fn view_of(status: &Status) -> Option<View> {
    status.quorate.then(|| View {
        number: status.view,
        members: status.members.iter().map(|it| (it.id, it.joined)).collect(),
        votes: status.node_votes.clone(),
        witnesses: status.witnesses.iter().collect(),
        tie_breaker: status.tie_breaker,
        lease: status.lease,
        is_open: status.open,
        has_watchdogs: status.watchdog_ms != 0,
        fencing_left: status.fencing_left,
    })
}

/// A node that was taken down must not be fenced just because this node's manager has restarted. What
/// that knew still holds if this node has seen every view since.
fn still_fenced(node: &Node, last: &hidra_services_core::Status) -> Result<Nodes> {
    let mut fenced = Nodes::new();
    for event in history::remembered(node)? {
        match event.kind {
            EventKind::View { view, .. } if view == last.view => fenced.clone_from(&last.fenced),
            EventKind::View { arrived, .. } => fenced.retain(|&it| !arrived.contains(it)),
            EventKind::Down { .. } | EventKind::Excluded { .. } | EventKind::Missed { .. } => {
                fenced.clear()
            }
            _ => {}
        }
    }
    Ok(fenced)
}

impl Session {
    /// There is none while the node is in no view.
    pub fn open(host: &mut Host, must_load: &mut bool) -> Result<Option<Self>> {
        let opened = Node::open_at(&host.endpoint).and_then(|node| {
            let view = view_of(&node.status()?).ok_or(Error::NotMember)?;
            let options =
                PortOptions::default().check_in(longest_grace(view.lease)).reserve().yields();
            let port = Port::open_at(&host.endpoint, options)?;
            port.join_reserved(MANAGERS)?;
            Ok((node, view, port))
        });
        let (node, view, port) = match opened {
            Err(Error::NotMember | Error::Fenced | Error::DaemonGone) => return Ok(None),
            Err(Error::Socket {
                problem: SocketProblem::Absent | SocketProblem::Silent, ..
            }) => return Ok(None),
            opened => opened?,
        };
        let files = if std::mem::take(must_load) { host.load(&node)? } else { host.files() };
        let inherited = host
            .board
            .last_status
            .as_ref()
            .map(|it| still_fenced(&node, it))
            .transpose()?
            .unwrap_or_default();
        let stored = host.store.stored.choices.clone();
        Ok(Some(Self {
            reloaded: stored.reload(),
            core: Manager::new(peer_of(port.address()), view, files, stored),
            port,
            node,
            inbox: Inbox::default(),
            groups: HashMap::new(),
            agents: BTreeMap::new(),
            awaited: Vec::new(),
            inherited,
            is_leaving: false,
        }))
    }

    pub fn inputs(&self) -> [BorrowedFd; 2] {
        [self.port.as_fd(), self.node.as_fd()]
    }

    pub fn handle(&mut self, host: &mut Host, stream: UnixStream, request: Request) {
        match request {
            _ if self.port.lease().is_none_or(|it| it.member_until <= it.now) => {
                answer(&stream, Err("this node has no lease; see `hidractl status`".into()));
            }
            Request::Choose(choice) => match self.core.choose(choice.clone()) {
                Ok(chosen) => {
                    host.board.note(format!("an operator {}", describe(&choice)));
                    self.awaited.push((stream, chosen, BootTime::now() + PATIENCE));
                }
                Err(cause) => answer(&stream, Err(cause)),
            },
            Request::ConfirmOff(node) if self.core.confirm_off(node) => {
                host.board.note(format!("an operator confirmed that node {node} is off"));
                answer(&stream, Ok(()));
            }
            Request::ConfirmOff(node) => {
                answer(&stream, Err(format!("node {node} is not an absent node of the cluster")))
            }
        }
    }

    /// Gives the time until the next turn, or nothing once the port has been closed.
    pub fn take_turn(&mut self, host: &mut Host, must_load: bool) -> Result<Option<Duration>> {
        self.port.check_in()?;
        self.receive()?;
        let reload = self.core.choices().reload();
        if std::mem::replace(&mut self.reloaded, reload) != reload || must_load {
            self.core.set_files(host.load(&self.node)?);
        }
        let is_stored = host.store.keep(self.core.choices(), &host.configuration.sources);
        self.core.handle_stored(host.store.stored.choices.clone());
        self.collect_agents(host);

        let status = self.node.status()?;
        self.follow_views(&status)?;
        let Some(view) = view_of(&status) else {
            host.board.show(None);
            // Nobody can be told of the departure without a quorum, and `hidractl down` waits for this port.
            let is_cut_off = lapse_of(&self.port).is_none_or(|it| it > longest_grace(status.lease));
            return Ok((!self.is_leaving || !is_cut_off).then_some(PERIOD));
        };
        for action in self.core.tick(now(), view, &records::all()?) {
            self.act(host, action)?;
        }
        std::mem::take(&mut self.inherited)
            .into_iter()
            .for_each(|it| _ = self.core.confirm_off(it));
        let is_sent = self.core.flush(|to, bytes| offer(&self.port, to, bytes));
        host.board.show(Some(self.core.status(now())));
        self.answer_operators();
        if self.core.has_left() {
            self.port.close()?;
            return Ok(None);
        }
        let nap = self.core.deadline(now()).map_or(PERIOD, |it| it.saturating_sub(now()));
        Ok(Some(if is_sent && (is_stored || self.awaited.is_empty()) {
            nap
        } else {
            nap.min(RETRY)
        }))
    }

    fn receive(&mut self) -> Result<()> {
        loop {
            let deliveries = match self.port.receive(&mut self.inbox, Wait::Never) {
                Err(Error::TimedOut) => return Ok(()),
                received => received?,
            };
            // A wait counts from after the news that it is for.
            let now = now();
            for delivery in deliveries {
                match (delivery, change_of(delivery)) {
                    (_, Some((membership, change))) => match self.groups.get(&membership) {
                        Some(name) => self.core.handle_change(now, name, change),
                        None => self.core.handle_managers(change),
                    },
                    (Delivery::Message { from, bytes }, _) => {
                        self.core.handle_message(now, peer_of(from), bytes)
                    }
                    (Delivery::Fenced { .. }, _) => return Err(Error::Fenced.into()),
                    (Delivery::Drain, _) => {
                        self.is_leaving = true;
                        self.core.leave();
                    }
                    _ => {}
                }
            }
            self.port.check_in()?;
        }
    }

    /// A node may have come and gone between two turns.
    fn follow_views(&mut self, status: &Status) -> Result<()> {
        for event in self.node.pending_events()? {
            let (arrived, view) = match event.kind {
                EventKind::View { view, arrived, .. } => (arrived, view),
                EventKind::Missed { .. } => (status.configured, status.view.saturating_sub(1)),
                _ => continue,
            };
            arrived.iter().for_each(|node| self.core.handle_arrival(node, view));
            self.inherited.retain(|&it| !arrived.contains(it));
        }
        Ok(())
    }

    fn act(&mut self, host: &mut Host, action: Action) -> Result<()> {
        match action {
            Action::Join(name) => _ = self.groups.insert(self.port.join(&group_of(&name))?, name),
            Action::Spawn(name, job) => {
                // The record stays, so this is tried again after a pause.
                spawn(host, &name, job)
                    .unwrap_or_else(|error| note!("cannot start a process for {name}: {error:#}"));
            }
            Action::Fence(node) => {
                host.board.note(format!("fencing node {node}"));
                match host.configuration.agents.of(node).map(|it| it.fence()) {
                    Some(Ok(running)) => _ = self.agents.insert(node, running),
                    Some(Err(error)) => self.end_fencing(host, node, Err(format!("{error:#}"))),
                    None => self.end_fencing(host, node, Err("it has no agent".into())),
                }
            }
        }
        Ok(())
    }

    fn collect_agents(&mut self, host: &mut Host) {
        let ended = Vec::from_iter(
            self.agents.iter_mut().filter_map(|(&node, it)| Some((node, it.outcome()?))),
        );
        ended.into_iter().for_each(|(node, outcome)| self.end_fencing(host, node, outcome));
    }

    fn end_fencing(&mut self, host: &mut Host, node: NodeId, outcome: Result<(), String>) {
        self.agents.remove(&node);
        host.board.note(match &outcome {
            Ok(()) => format!("node {node} is fenced"),
            Err(cause) => format!("node {node} could not be fenced: {cause}"),
        });
        self.core.handle_fencing(now(), node, outcome);
    }

    fn answer_operators(&mut self) {
        self.awaited.retain(|(stream, chosen, deadline)| {
            let cause = "too few managers have stored this, so it may not outlast a restart; see `hidractl doctor`";
            let outcome = match self.core.is_confirmed(chosen) {
                true => Some(Ok(())),
                false => deadline.remaining().is_zero().then(|| Err(cause.into())),
            };
            outcome.map(|it| answer(stream, it)).is_none()
        });
    }
}

fn spawn(host: &mut Host, name: &str, job: Job) -> Result<()> {
    let contents = host.configuration.services.get(name).map(|it| Contents {
        source: host.configuration.sources.services[name].clone(),
        outlives_lease: it.rules.outlives_lease,
        is_search: job == Job::Clean,
    });
    if let Some(record) = records::take(name, contents.as_ref())? {
        let mut command = own_command(&[if job == Job::Hold { "hold" } else { "clean" }, name]);
        host.holders.push(command.stdin(record).current_dir("/").spawn()?);
    }
    Ok(())
}

fn describe(choice: &Choice) -> String {
    match choice {
        Choice::Mode(name, mode) => {
            format!("set {name} to be {}", crate::commands::objects::word(*mode))
        }
        Choice::Move(name, Some(node)) => format!("moved {name} to node {node}"),
        Choice::Move(name, None) => format!("cleared the move of {name}"),
        Choice::Drain(node, true) => format!("drained node {node}"),
        Choice::Drain(node, false) => format!("ended the drain of node {node}"),
        Choice::Reload => "had all nodes read their files".into(),
    }
}
