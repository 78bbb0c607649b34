//! What a manager tells the others, and its operator.

use std::collections::BTreeMap;

use super::{Manager, Tracked};
use crate::wire::{Failure, Report, ServiceReport};
use crate::{name_nodes, Mode, Nodes, Phase, ServiceStatus, State, Status, Time};

impl Manager {
    /// Brings its own report up to date.
    pub(super) fn report(&mut self, now: Time) {
        let services = self.services.iter();
        let mut report = Report {
            view: self.view.number,
            seen: self.seen,
            choices: self.choices.clone(),
            is_stored: self.stored == self.choices,
            is_informed: self.is_informed,
            is_leaving: self.is_leaving,
            is_empty: self.is_leaving && self.services.values().all(|it| it.record.is_none()),
            agents_digest: self.files.agents.digest,
            file_error: self.files.error.clone(),
            services: services
                .map(|(name, it)| (name.clone(), self.describe(now, name, it)))
                .collect(),
            ..Report::default()
        };
        self.fencing.handle_report(self.me, &report);
        self.fencing.describe(&mut report);
        let Some((_, own)) = self.managers.iter_mut().find(|it| it.0 == self.me) else { return };
        if own.as_ref() != Some(&report) {
            *own = Some(report);
            self.untold.extend(self.managers.iter().map(|it| it.0).filter(|&it| it != self.me));
        }
    }

    fn describe(&self, now: Time, name: &str, service: &Tracked) -> ServiceReport {
        let own = (!self.is_clean(name)).then_some((self.me.node, service.record.is_some()));
        let holder = service.holder_on(self.me.node);
        ServiceReport {
            rules: self.files.services.get(name).map(|it| it.rules.clone()),
            suspects: service
                .line
                .has_begun()
                .then(|| service.suspects.iter().chain(own).collect()),
            holder: holder.and_then(|it| Some((it, service.states.get(&it)?.clone()))),
            failure: (service.failure.as_ref())
                .map(|it| Failure { cause: it.cause.clone(), may_retry: it.retry_at <= now }),
            is_new: service.line.is_new(now),
        }
    }

    /// Who runs what and why, as of the last [`Self::tick`].
    pub fn status(&self, now: Time) -> Status {
        let nodes = |is_so: &dyn Fn(&Report) -> bool| -> Nodes {
            self.reports().filter(|it| is_so(it.1)).map(|it| it.0).collect()
        };
        let (managers, unfenced) = (nodes(&|_| true), self.fencing.unfenced());
        let failures = self.reports().flat_map(|it| it.1.fence_failures.clone());
        Status {
            view: self.view.number,
            services: self
                .services
                .iter()
                .filter_map(|(name, it)| self.service_status(now, name, it))
                .collect(),
            without_manager: (self.view.hosts())
                .filter(|&it| self.view.has(it) && !managers.contains(&it))
                .collect(),
            managers,
            drained: self.choices.drained(),
            fence_failures: failures.filter(|it| unfenced.contains(&it.0)).collect(),
            fenced: self.view.hosts().filter(|&it| self.fencing.is_fenced(it)).collect(),
            unfenced,
            fencing_differs: nodes(&|it| it.agents_digest != self.files.agents.digest),
            file_errors: self
                .reports()
                .filter_map(|it| Some((it.0, it.1.file_error.clone()?)))
                .collect(),
        }
    }

    fn service_status(&self, now: Time, name: &str, service: &Tracked) -> Option<ServiceStatus> {
        let (rules, turn) = (self.rules(name), service.line.turn());
        let (node, holder) =
            (turn.map(|it| it.0.node), turn.and_then(|it| service.states.get(&it.0)));
        let decision = service.decision.as_ref().filter(|_| self.is_informed);
        let target = decision.map_or(node, |it| it.next.or(it.node));
        let state = match (self.choices.mode(name), turn.map(|_| holder.map(|it| it.phase))) {
            (_, None) if rules.is_none() => return None,
            (Mode::Unmanaged, _) => State::Unmanaged,
            // Its node has no manager to say more.
            (_, Some(None)) if node.is_some_and(|it| self.report_of(it).is_none()) => {
                State::Running
            }
            (_, Some(Some(Phase::Running))) => State::Running,
            (_, Some(Some(Phase::Starting))) => State::Starting,
            (_, Some(Some(Phase::Stopping | Phase::Failed | Phase::Stuck))) => State::Stopping,
            (_, None) if self.partners(name).any(|it| self.choices.mode(it) == Mode::Stopped) => {
                State::Stopped
            }
            (_, None) if decision.is_some() && target.is_none() => State::Down,
            _ => State::Waiting,
        };
        let blockers = target.map(|it| self.blockers(now, name, it)).unwrap_or_default();
        let (members, absent): (Nodes, Nodes) =
            blockers.into_iter().partition(|&it| self.view.has(it));
        let rival = self.rival_of(now, name).filter(|_| state == State::Waiting);
        let reason = match (state, decision) {
            _ if rival.is_some() => {
                format!("{} has one of its resources", rival.unwrap_or_default())
            }
            (State::Waiting, _) if !absent.is_empty() => {
                format!("it waits for the fencing of {}", name_nodes(&absent))
            }
            (State::Waiting, _) if !members.is_empty() => {
                format!("it waits to hear that nothing of it is on {}", name_nodes(&members))
            }
            (State::Waiting, Some(_)) if target.is_some() => match self.partners(name).nth(1) {
                _ if !self.view.is_open => "it waits for the steps of the view".into(),
                Some(partner) => format!("it starts after {partner}"),
                None => "it waits until any earlier copy is surely gone".into(),
            },
            (_, Some(decision)) => decision.reason.clone(),
            (_, None) if rules.is_none() => "no manager has its file".into(),
            (_, None) => "it waits to hear from enough managers".into(),
        };
        let reported = || self.reports().map(|(node, it)| (node, it.services.get(name)));
        let digest = |it: Option<&ServiceReport>| Some(it?.rules.as_ref()?.digest);
        Some(ServiceStatus {
            name: name.into(),
            state,
            node: node.filter(|_| state != State::Waiting),
            target,
            token: turn.map(|it| it.1).filter(|_| state != State::Waiting),
            reason,
            restarts: holder.map_or(0, |it| it.restarts),
            error: holder.and_then(|it| it.error.clone()),
            failures: BTreeMap::from_iter(
                reported()
                    .filter_map(|(node, it)| Some((node, it?.failure.as_ref()?.cause.clone()))),
            ),
            differs: reported()
                .filter(|it| digest(it.1) != rules.map(|it| it.digest))
                .map(|it| it.0)
                .collect(),
        })
    }
}
