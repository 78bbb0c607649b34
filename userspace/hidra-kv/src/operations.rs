//! The store's operations. Each reads the state, and asks for the changes that it makes.

use std::time::Duration;

use hidra_orb::{draw, wait_for_update, CallError, Draft, Error, Replicated, Result};
use twox_hash::XxHash64;

use crate::change::{Change, Edit, Kind};
use crate::lock::Lock;
use crate::store::{self, InspectError, TransactError};
use crate::transaction;
use crate::version::Version;
use crate::*;

/// How many ids `lease_ids` gives at once.
const LEASES_PER_PAGE: usize = 100_000;
/// It leaves revisions room to grow.
const HIGHEST_IMPORT: i64 = i64::MAX / 4;

impl Contents {
    fn text(&self, key: &str) -> Result<Option<&str>> {
        let value = self.keyspace.get(key.as_bytes()).map(|it| std::str::from_utf8(it.value()));
        value.transpose().map_err(|_| Error::failed("the key's value is not text"))
    }

    /// A lock that has expired is still its holder's until another takes it.
    fn held(&self, name: &str, token: u64) -> Result<&Lock, NotHeld> {
        self.locks.get(name).filter(|lock| lock.token == token).ok_or(NotHeld)
    }

    fn lease(&self, id: i64) -> Lease {
        let millis = |time: Option<Duration>| time.unwrap_or_default().as_millis() as u64;
        let (ttl_ms, remaining_ms) =
            (millis(self.leases.length(&id)), millis(self.leases.remaining(&id)));
        Lease { revision: self.keyspace.revision, id, ttl_ms, remaining_ms }
    }

    pub(crate) fn has_lease(&self, id: i64) -> bool {
        self.leases.length(&id).is_some()
    }

    fn check_empty(&self) -> Result<(), NotEmpty> {
        (self.keyspace.len() == 0 && self.leases.is_empty()).then_some(()).ok_or(NotEmpty)
    }

    fn check_import(&self, number: u64) -> Result<(), Superseded> {
        (number == self.import.number).then_some(()).ok_or(Superseded)
    }
}

fn change(draft: &Draft<Contents>, kind: Kind) {
    draft.checkpoint(Change(kind));
}

/// In an earlier format, writes make no revisions and no events.
fn check_format(draft: &Draft<Contents>) -> Result<()> {
    let message = "the store has no revisions until all its replicas are upgraded and current";
    (Draft::format_of(draft) == Contents::FORMAT)
        .then_some(())
        .ok_or_else(|| Error::failed(message))
}

fn check_quota(
    draft: &Draft<Contents>,
    Quota { size, member }: Quota,
    growth: u64,
) -> Result<(), NoSpace> {
    if size == 0 || growth == 0 {
        return Ok(());
    } else if draft.size() + growth > size && !draft.alarms.contains(&member) {
        change(draft, Kind::Alarm { member, is_raised: true });
        return Err(NoSpace);
    }
    draft.alarms.is_empty().then_some(()).ok_or(NoSpace)
}

fn set_lease(draft: &Draft<Contents>, id: i64, ttl_ms: u64) -> Lease {
    change(draft, Kind::Lease { id, ttl_ms });
    Lease { revision: draft.keyspace.revision, id, ttl_ms, remaining_ms: ttl_ms }
}

impl Store for Draft<Contents> {
    fn get(&self, key: String) -> Result<String, CallError<store::GetError>> {
        Ok(self.text(&key)?.ok_or(NotFound)?.into())
    }

    fn put(&mut self, key: String, value: String) -> Result<()> {
        change(self, Kind::Value(key, Some(value)));
        Ok(())
    }

    fn delete(&mut self, key: String) -> Result<(), CallError<store::DeleteError>> {
        self.keyspace.get(key.as_bytes()).ok_or(NotFound)?;
        change(self, Kind::Value(key, None));
        Ok(())
    }

    fn create(&mut self, key: String, value: String) -> Result<(), CallError<store::CreateError>> {
        match self.text(&key)? {
            Some(actual) => Err(Differs { actual: actual.into() }.into()),
            None => Ok(self.put(key, value)?),
        }
    }

    fn compare_and_swap(
        &mut self,
        key: String,
        expected: String,
        value: String,
    ) -> Result<(), CallError<store::CompareAndSwapError>> {
        match self.text(&key)?.ok_or(NotFound)? {
            actual if actual == expected => Ok(self.put(key, value)?),
            actual => Err(Differs { actual: actual.into() }.into()),
        }
    }

    fn add(&mut self, key: String, amount: i64) -> Result<i64, CallError<store::AddError>> {
        let actual = self.text(&key)?.unwrap_or("0");
        let sum = actual.parse().ok().and_then(|number: i64| number.checked_add(amount));
        let sum = sum.ok_or_else(|| NotANumber { actual: actual.into() })?;
        self.put(key, sum.to_string())?;
        Ok(sum)
    }

    fn lock(
        &mut self,
        name: String,
        owner: String,
        ttl_ms: u32,
    ) -> Result<u64, CallError<store::LockError>> {
        // Each replica times a lock by itself, so any other that runs this call takes our verdict.
        if let Some(lock) =
            self.locks.get(&*name).filter(|lock| !draw(|| lock.remaining().is_zero()))
        {
            return Err(Held { owner: lock.owner.to_string() }.into());
        }
        let token = self.last_token.checked_add(1);
        let token = token.ok_or_else(|| Error::failed("the store has used up its tokens"))?;
        change(self, Kind::Lock(name, Some(Lock::new(owner.into(), token, ttl_ms))));
        Ok(token)
    }

    fn renew(
        &mut self,
        name: String,
        token: u64,
        ttl_ms: u32,
    ) -> Result<(), CallError<store::RenewError>> {
        let lock = Lock::new(self.held(&name, token)?.owner.clone(), token, ttl_ms);
        change(self, Kind::Lock(name, Some(lock)));
        Ok(())
    }

    fn unlock(&mut self, name: String, token: u64) -> Result<(), CallError<store::UnlockError>> {
        self.held(&name, token)?;
        change(self, Kind::Lock(name, None));
        Ok(())
    }

    fn put_if_held(
        &mut self,
        key: String,
        value: String,
        lock: String,
        token: u64,
    ) -> Result<(), CallError<store::PutIfHeldError>> {
        self.held(&lock, token)?;
        Ok(self.put(key, value)?)
    }

    fn await_lock(&self, name: String, patience_ms: u32) -> Result<bool> {
        let remaining = draw(|| self.locks.get(&*name).map_or(Duration::ZERO, Lock::remaining));
        if !remaining.is_zero() {
            wait_for_update(remaining.min(Duration::from_millis(patience_ms.into())));
        }
        Ok(remaining.is_zero())
    }

    fn put_bytes(
        &mut self,
        key: Bytes,
        value: Bytes,
        ttl_ms: u64,
        guards: Vec<Guard>,
    ) -> Result<(), CallError<store::PutBytesError>> {
        guards.iter().try_for_each(|it| self.held(&it.lock, it.token).map(drop))?;
        // The lease follows from the key, so that writing it again leaves none behind.
        let own_lease =
            || set_lease(self, (XxHash64::oneshot(0, &key) >> 1).max(1) as i64, ttl_ms).id;
        let lease = if ttl_ms > 0 { own_lease() } else { 0 };
        change(self, Kind::Revision(vec![Edit::Put { key, value: Some(value), lease }]));
        Ok(())
    }

    fn transact(
        &mut self,
        transaction: Transaction,
        quota: Quota,
    ) -> Result<Outcome, CallError<TransactError>> {
        check_format(self)?;
        check_quota(self, quota, transaction::growth(&self.keyspace, &transaction)?)?;
        let (outcome, edits) = transaction::run(self, transaction).map_err(CallError::Raised)?;
        if !edits.is_empty() {
            change(self, Kind::Revision(edits));
        }
        Ok(outcome)
    }

    fn inspect(&self, transaction: Transaction) -> Result<Outcome, CallError<InspectError>> {
        check_format(self)?;
        match transaction.only_reads().then(|| transaction::run(self, transaction)) {
            Some(Ok((outcome, _))) => Ok(outcome),
            Some(Err(TransactError::Compacted(it))) => Err(it.into()),
            Some(Err(TransactError::FutureRevision(it))) => Err(it.into()),
            Some(Err(TransactError::TooCostly(it))) => Err(it.into()),
            _ => Err(Error::failed("the transaction writes, so it needs `transact`").into()),
        }
    }

    fn page(&self, query: Query, at: Position) -> Result<Page, CallError<store::PageError>> {
        self.keyspace.check_retained(at.revision.saturating_sub(1))?;
        Ok(transaction::page(&self.keyspace, &query, at))
    }

    fn changes(
        &self,
        keys: KeyRange,
        from: Position,
        wants_previous: bool,
        patience_ms: u32,
    ) -> Result<Changes, CallError<store::ChangesError>> {
        check_format(self)?;
        self.keyspace.check_retained(from.revision)?;
        if from.revision > self.keyspace.revision {
            wait_for_update(Duration::from_millis(patience_ms.into()));
        }
        Ok(self.keyspace.changes(&keys, from, wants_previous))
    }

    fn compact(&mut self, revision: i64) -> Result<i64, CallError<store::CompactError>> {
        self.keyspace.check_retained(revision.saturating_sub(1))?;
        self.keyspace.check_readable(revision).map_err(CallError::Raised)?;
        change(self, Kind::Compact(revision));
        Ok(self.keyspace.revision)
    }

    fn keep_history(&mut self, size: u64, is_default: bool) -> Result<()> {
        if self.is_history_limit_default || !is_default {
            change(self, Kind::HistoryLimit { size, is_default });
        }
        Ok(())
    }

    fn grant(
        &mut self,
        mut id: i64,
        ttl_ms: u64,
        quota: Quota,
    ) -> Result<Lease, CallError<store::GrantError>> {
        check_quota(self, quota, 1)?;
        if self.has_lease(id) {
            return Err(LeaseExists.into());
        }
        while id == 0 || self.has_lease(id) {
            id = draw(|| fastrand::i64(1..));
        }
        Ok(set_lease(self, id, ttl_ms.max(1)))
    }

    fn keep_alive(&mut self, id: i64) -> Result<Lease> {
        let lease = self.lease(id);
        Ok(if self.has_lease(id) { set_lease(self, id, lease.ttl_ms) } else { lease })
    }

    fn revoke(&mut self, id: i64) -> Result<i64, CallError<store::RevokeError>> {
        self.has_lease(id).then(|| change(self, Kind::Revoke(id))).ok_or(NoLease)?;
        Ok(self.keyspace.revision + i64::from(self.keyspace.leased(id, &[]).next().is_some()))
    }

    fn time_to_live(&self, id: i64) -> Result<Lease> {
        Ok(self.lease(id))
    }

    fn leased_keys(&self, id: i64, start: Bytes) -> Result<Page> {
        Ok(transaction::fill_page(
            self.keyspace.leased(id, &start).map(|it| it.fields().without_value_if(true)),
        ))
    }

    fn lease_ids(&self, first: i64) -> Result<Vec<i64>> {
        Ok(self.leases.keys(first..).take(LEASES_PER_PAGE).copied().collect())
    }

    fn tick(&mut self, number: u64, ms: u32) -> Result<u64> {
        Ok(self.leases.tick(number, ms, |tick| change(self, Kind::Tick(tick))))
    }

    fn summarize(&self) -> Result<Summary> {
        Ok(Summary {
            revision: self.keyspace.revision,
            compacted: self.keyspace.compacted,
            size: self.size(),
            keys: self.keyspace.len() as u64,
            leases: self.leases.len() as u64,
            alarms: self.alarms.iter().copied().collect(),
            members: self.members.values().cloned().collect(),
        })
    }

    fn set_alarm(&mut self, member: u64, is_raised: bool) -> Result<bool> {
        change(self, Kind::Alarm { member, is_raised });
        Ok(self.alarms.contains(&member))
    }

    fn announce(&mut self, member: Member) -> Result<()> {
        change(self, Kind::Member(member));
        Ok(())
    }

    fn begin_import(&mut self) -> Result<u64, CallError<store::BeginImportError>> {
        self.check_empty()?;
        change(self, Kind::BeginImport);
        Ok(self.import.number + 1)
    }

    fn stage(
        &mut self,
        number: u64,
        entries: Vec<Entry>,
        leases: Vec<Lease>,
    ) -> Result<(), CallError<store::StageError>> {
        self.check_import(number)?;
        if entries.iter().any(|it| it.is_deleted() || it.mod_revision > HIGHEST_IMPORT) {
            return Err(Error::failed("an entry has version 0, or too high a revision").into());
        }
        let versions = entries.iter().map(|it| Version::new(it.fields())).collect();
        let leases =
            leases.iter().filter(|it| it.id != 0).map(|it| (it.id, it.ttl_ms.max(1))).collect();
        change(self, Kind::Stage { versions, leases });
        Ok(())
    }

    fn finish_import(
        &mut self,
        number: u64,
        last_revision: i64,
    ) -> Result<i64, CallError<store::FinishImportError>> {
        self.check_import(number)?;
        self.check_empty()?;
        let staged = self.import.last_revision().map_err(Error::failed)?;
        // One revision is left out, so that whoever watches from the next one finds it compacted.
        let revision =
            last_revision.min(HIGHEST_IMPORT).max(staged).max(self.keyspace.revision) + 2;
        change(self, Kind::FinishImport { revision });
        Ok(revision)
    }
}
