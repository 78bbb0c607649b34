//! etcd's requests as the store's transactions, with the checks that etcd makes of them.

use std::collections::BTreeSet;

use hidra_etcd_proto::compare::{CompareResult, CompareTarget, TargetUnion};
use hidra_etcd_proto::range_request::{SortOrder, SortTarget};
use hidra_etcd_proto::request_op::Request;
use hidra_etcd_proto::{
    Compare, DeleteRangeRequest, PutRequest, RangeRequest, RequestOp, TxnRequest,
};
use hidra_kv::{
    Condition, Deletion, Field, KeyRange, Put, Query, Relation, Span, Step, Transaction,
};
use tonic::Status;

use super::errors::{invalid, key_not_found};

fn keys(start: Vec<u8>, end: Vec<u8>) -> Result<KeyRange, Status> {
    (!start.is_empty())
        .then_some(KeyRange { start, end })
        .ok_or_else(|| invalid("key is not provided"))
}

pub fn query(request: RangeRequest) -> Result<Step, Status> {
    let keys = keys(request.key, request.range_end)?;
    let order =
        SortOrder::try_from(request.sort_order).map_err(|_| invalid("invalid sort option"))?;
    let sort_by = match SortTarget::try_from(request.sort_target) {
        Ok(SortTarget::Key) => Field::Key,
        Ok(SortTarget::Version) => Field::Version,
        Ok(SortTarget::Create) => Field::CreateRevision,
        Ok(SortTarget::Mod) => Field::ModRevision,
        Ok(SortTarget::Value) => Field::Value,
        Err(_) => return Err(invalid("invalid sort option")),
    };
    let created = Span { least: request.min_create_revision, most: request.max_create_revision };
    let modified = Span { least: request.min_mod_revision, most: request.max_mod_revision };
    let limit = request.limit.max(0) as u64;
    // Without an order or a filter, etcd cuts the range off before it sorts by the target.
    let is_cut = limit > 0
        && order == SortOrder::None
        && [created, modified] == [Span { least: 0, most: 0 }; 2];
    Ok(Step::Query(Query {
        keys,
        revision: request.revision,
        created,
        modified,
        candidates: if is_cut { limit + 1 } else { 0 },
        sort_by,
        is_descending: order == SortOrder::Descend,
        limit,
        keys_only: request.keys_only,
        count_only: request.count_only,
    }))
}

pub fn put(request: PutRequest) -> Result<Step, Status> {
    let PutRequest { key, value, lease, prev_kv, ignore_value, ignore_lease } = request;
    let key = keys(key, Vec::new())?.start;
    if ignore_value && !value.is_empty() {
        return Err(invalid("value is provided"));
    } else if ignore_lease && lease != 0 {
        return Err(invalid("lease is provided"));
    }
    Ok(Step::Put(Put {
        key,
        value,
        lease,
        keeps_value: ignore_value,
        keeps_lease: ignore_lease,
        wants_previous: prev_kv,
    }))
}

pub fn deletion(request: DeleteRangeRequest) -> Result<Step, Status> {
    Ok(Step::Deletion(Deletion {
        keys: keys(request.key, request.range_end)?,
        wants_previous: request.prev_kv,
    }))
}

pub fn transaction(request: TxnRequest, most_steps: usize) -> Result<Transaction, Status> {
    let transaction = nested(request, most_steps)?;
    writes_of(&transaction.success)?;
    writes_of(&transaction.failure)?;
    Ok(transaction)
}

/// Each level of nesting has the allowance that those around it have left.
fn nested(
    TxnRequest { compare, success, failure }: TxnRequest,
    most_steps: usize,
) -> Result<Transaction, Status> {
    let rest = most_steps.checked_sub(compare.len().max(success.len()).max(failure.len()));
    let rest = rest.ok_or_else(|| invalid("too many operations in txn request"))?;
    let step = |it: RequestOp| match it.request.ok_or_else(key_not_found)? {
        Request::RequestRange(it) => query(it),
        Request::RequestPut(it) => put(it),
        Request::RequestDeleteRange(it) => deletion(it),
        Request::RequestTxn(it) => nested(it, rest).map(Step::Nested),
    };
    Ok(Transaction {
        conditions: compare.into_iter().map(condition).collect::<Result<_, _>>()?,
        success: success.into_iter().map(step).collect::<Result<_, _>>()?,
        failure: failure.into_iter().map(step).collect::<Result<_, _>>()?,
    })
}

/// An operand of another kind than the target counts as empty.
fn condition(compare: Compare) -> Result<Condition, Status> {
    let keys = keys(compare.key, compare.range_end)?;
    let relation = match CompareResult::try_from(compare.result) {
        Ok(CompareResult::Equal) => Relation::Equal,
        Ok(CompareResult::NotEqual) => Relation::NotEqual,
        Ok(CompareResult::Greater) => Relation::Greater,
        Ok(CompareResult::Less) => Relation::Less,
        Err(_) => return Err(invalid("invalid compare result")),
    };
    let field = match CompareTarget::try_from(compare.target) {
        Ok(CompareTarget::Version) => Field::Version,
        Ok(CompareTarget::Create) => Field::CreateRevision,
        Ok(CompareTarget::Mod) => Field::ModRevision,
        Ok(CompareTarget::Value) => Field::Value,
        Ok(CompareTarget::Lease) => Field::Lease,
        Err(_) => return Err(invalid("invalid compare target")),
    };
    let (text, number) = match (field, compare.target_union) {
        (Field::Value, Some(TargetUnion::Value(text))) => (text, 0),
        (Field::Version, Some(TargetUnion::Version(number)))
        | (Field::CreateRevision, Some(TargetUnion::CreateRevision(number)))
        | (Field::ModRevision, Some(TargetUnion::ModRevision(number)))
        | (Field::Lease, Some(TargetUnion::Lease(number))) => (Vec::new(), number),
        _ => (Vec::new(), 0),
    };
    Ok(Condition { keys, field, relation, text, number })
}

#[derive(Default)]
struct Writes<'a> {
    put: BTreeSet<&'a [u8]>,
    deleted: Vec<&'a KeyRange>,
}

impl<'a> Writes<'a> {
    fn add(&mut self, key: &'a [u8]) -> Result<(), Status> {
        let is_new = self.put.insert(key) && !self.deleted.iter().any(|it| it.contains(key));
        is_new.then_some(()).ok_or_else(|| invalid("duplicate key given in txn request"))
    }
}

/// Refuses steps that could put a key and write it again. Like etcd, it overlooks a deletion without an
/// end, and one in a nested transaction that follows another with the put.
fn writes_of(steps: &[Step]) -> Result<Writes, Status> {
    let mut writes = Writes::default();
    for step in steps {
        if let Step::Deletion(Deletion { keys, .. }) = step {
            writes.deleted.extend((keys.end != [0]).then_some(keys));
        }
    }
    for step in steps {
        if let Step::Nested(Transaction { success, failure, .. }) = step {
            let (success, failure) = (writes_of(success)?, writes_of(failure)?);
            success.put.union(&failure.put).try_for_each(|key| writes.add(key))?;
            writes.deleted.extend(success.deleted.into_iter().chain(failure.deleted));
        }
    }
    for step in steps {
        if let Step::Put(Put { key, .. }) = step {
            writes.add(key)?;
        }
    }
    Ok(writes)
}
