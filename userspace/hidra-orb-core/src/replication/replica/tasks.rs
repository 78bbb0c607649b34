//! Handing tasks to the driver, and taking what comes of them.

use super::{Pledge, Purpose, Replica, Role, Sequel, Task, TaskId};
use crate::replication::post::Post;
use crate::replication::record::{digest, Index, Outcome, Product, Record, Roi, Step};
use crate::replication::wire::Progress;
use crate::{limits, Completion, Error, ErrorKind, Event};

impl Replica {
    pub fn executed(&mut self, post: &mut Post, task: TaskId, mut product: Product) {
        if !self.copy.annals.style.reruns() {
            product.draws.clear();
        }
        if product.largest_bytes() > limits::REPLICATED_BYTES {
            let message = "the result, the update or what was drawn exceeds 4 MiB";
            product =
                Product::failure(Error::new(ErrorKind::TooLarge, Completion::MayHaveRun, message));
        }
        match self.copy.work.finish(task) {
            Some(Sequel::Read { caller, call, seen }) if self.is_current(post.me) => {
                let outcome = product.outcome;
                self.copy.pledge(seen, Pledge { caller, call, outcome, is_write: false });
            }
            Some(Sequel::Write { epoch, roi }) => {
                self.tell_serializer(post, epoch, Progress::Executed { roi, product });
            }
            Some(Sequel::Check { epoch, round }) => {
                let digest = product.digest();
                self.tell_serializer(post, epoch, Progress::Checked { round, digest });
            }
            Some(Sequel::Rerun { end, bytes, digest }) => {
                if product.digest() != digest {
                    self.end(post, Err(out_of_step()));
                }
                self.copy.work.apply_first((end, bytes), product.update);
            }
            _ => {}
        }
        self.keep_working(post);
    }

    pub fn finish_task(&mut self, post: &mut Post, task: TaskId) {
        if let (Some(Sequel::Restored), Role::Following(follower)) =
            (self.copy.work.finish(task), &mut self.role)
        {
            follower.is_restoring = false;
        }
        self.keep_working(post);
    }

    /// Starts the next tasks ahead of [`Self::advance`], so that the records of many can share a
    /// message.
    fn keep_working(&mut self, post: &mut Post) {
        if let Role::Leading(serializer) = &mut self.role {
            serializer.grant(&mut self.copy, post);
        }
        self.start_tasks(post);
    }

    pub fn nest(&mut self, post: &mut Post, task: TaskId, step: Step) -> Result<(), Error> {
        match self.copy.work.sequel(task) {
            Some(Sequel::Write { epoch, roi }) => {
                let (epoch, roi) = (*epoch, roi.clone());
                if self.tell_serializer(post, epoch, Progress::Nest { roi: roi.clone(), step }) {
                    self.nesting.insert(roi, task);
                    return Ok(());
                }
            }
            // Only the serializer's execution goes on from here.
            Some(&Sequel::Check { epoch, round }) => {
                self.copy.work.disown(task);
                let digest = digest(&step.child);
                self.tell_serializer(post, epoch, Progress::Checked { round, digest });
            }
            _ => {}
        }
        Err(superseded())
    }

    pub fn audited(&mut self, post: &mut Post, index: Index, digest: u64) {
        let epoch = match &self.role {
            Role::Following(follower) => follower.epoch,
            _ => self.copy.annals.epoch,
        };
        if self.copy.annals.style.checks().is_some() {
            self.tell_serializer(post, epoch, Progress::Audited { index, digest });
        }
    }

    /// This object's nested call is over.
    pub fn handle_answer(&mut self, post: &mut Post, roi: Roi, sequence: u64, outcome: Outcome) {
        if let Role::Leading(serializer) = &mut self.role {
            serializer.handle_answer(&mut self.copy, post, roi, sequence, outcome);
        }
    }

    pub fn seed(&mut self, post: &mut Post, task: TaskId, image: Outcome) {
        if let Role::Leading(serializer) = &mut self.role {
            serializer.handle_image(&mut self.copy, post, task, image);
        }
    }

    /// Has a snapshot taken of the state at the end of the log, if there is one.
    pub fn save(&mut self) -> Option<TaskId> {
        self.has_state().then(|| self.copy.work.capture(Purpose::Save))
    }

    /// Has all replicas take a digest, at the index that it returns, if this is the serializer.
    pub fn audit(&mut self) -> Option<Index> {
        let Role::Leading(_) = self.role else { return None };
        self.copy.append(Record::Audit);
        Some(self.copy.annals.end)
    }

    pub(super) fn start_tasks(&mut self, post: &mut Post) {
        if let Role::Leading(serializer) = &mut self.role {
            for (roi, outcome) in serializer.take_own_answers() {
                self.resume_nested_call(post, &roi, outcome);
            }
        }
        while let Some((id, task)) = self.copy.work.start() {
            match task {
                Task::Execute(_) if !self.is_wanted(id) => _ = self.copy.work.finish(id),
                task => post.events.push_back(Event::Task(self.copy.group.name.clone(), id, task)),
            }
        }
    }

    pub(super) fn resume_nested_call(&mut self, post: &mut Post, roi: &Roi, outcome: Outcome) {
        if let Some(task) = self.nesting.remove(roi) {
            post.events.push_back(Event::Answered(self.copy.group.name.clone(), task, outcome));
        }
    }

    /// The executions of an epoch that is over change nothing, and are left to run to their end.
    pub(super) fn abandon_nested_calls(&mut self, post: &mut Post) {
        for roi in Vec::from_iter(self.nesting.keys().cloned()) {
            self.resume_nested_call(post, &roi, Err(superseded()));
        }
    }

    fn is_wanted(&self, task: TaskId) -> bool {
        match (self.copy.work.sequel(task), &self.role) {
            (Some(Sequel::Rerun { .. }), _) => true,
            (_, Role::Ended(_)) => false,
            (Some(Sequel::Write { epoch, .. } | Sequel::Check { epoch, .. }), role) => match role {
                Role::Following(it) => it.epoch == *epoch,
                Role::Leading(it) => it.epoch() == *epoch,
                _ => false,
            },
            _ => true,
        }
    }
}

fn superseded() -> Error {
    let message = "this execution is void, and another replica will repeat it";
    Error::new(ErrorKind::Closed, Completion::MayHaveRun, message)
}

fn out_of_step() -> Error {
    let message = "an operation had another result or update here than on the serializer; pass \
                   what varies through `draw`, and keep hash maps out of updates";
    Error::new(ErrorKind::Diverged, Completion::Ran, message)
}
