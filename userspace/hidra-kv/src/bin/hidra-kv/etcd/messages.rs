//! The store's outcomes and events as etcd's messages.

use std::vec::IntoIter;

use hidra_etcd_proto::event::EventType;
use hidra_etcd_proto::response_op::Response;
use hidra_etcd_proto::{self as etcd, DeleteRangeResponse, KeyValue, PutResponse, RangeResponse};
use hidra_etcd_proto::{ResponseHeader, ResponseOp, TxnResponse};
use hidra_kv::{Answer, Entry, Event, Step, Transaction};

type Header = Option<ResponseHeader>;

fn key_value(
    Entry { key, value, create_revision, mod_revision, version, lease }: Entry,
) -> KeyValue {
    KeyValue { key, value, create_revision, mod_revision, version, lease }
}

pub fn range(header: Header, answer: Answer) -> RangeResponse {
    let kvs = answer.entries.into_iter().map(key_value).collect();
    RangeResponse { header, kvs, more: answer.has_more, count: answer.count as i64 }
}

pub fn put(header: Header, mut answer: Answer) -> PutResponse {
    PutResponse { header, prev_kv: answer.entries.pop().map(key_value) }
}

pub fn deletion(header: Header, answer: Answer) -> DeleteRangeResponse {
    let prev_kvs = answer.entries.into_iter().map(key_value).collect();
    DeleteRangeResponse { header, deleted: answer.count as i64, prev_kvs }
}

/// Inside a transaction, a step's header has only the revision, and a nested transaction's is empty.
pub fn transaction(
    header: Header,
    transaction: &Transaction,
    held: &mut IntoIter<bool>,
    answers: &mut IntoIter<Answer>,
) -> TxnResponse {
    let succeeded = held.next().unwrap_or_default();
    let respond = |step: &Step| {
        let header = |revision| Some(ResponseHeader { revision, ..ResponseHeader::default() });
        Some(match step {
            Step::Query(_) => {
                Response::ResponseRange(answers.next().map(|it| range(header(it.revision), it))?)
            }
            Step::Put(_) => {
                Response::ResponsePut(answers.next().map(|it| put(header(it.revision), it))?)
            }
            Step::Deletion(_) => Response::ResponseDeleteRange(
                answers.next().map(|it| deletion(header(it.revision), it))?,
            ),
            Step::Nested(nested) => {
                Response::ResponseTxn(self::transaction(header(0), nested, held, answers))
            }
        })
    };
    let steps = if succeeded { &transaction.success } else { &transaction.failure };
    let responses = steps.iter().map(respond).map(|response| ResponseOp { response }).collect();
    TxnResponse { header, succeeded, responses }
}

pub fn event(Event { entry, previous }: &Event, wants_previous: bool) -> etcd::Event {
    let kind = if entry.is_deleted() { EventType::Delete } else { EventType::Put };
    let previous =
        previous.first().filter(|_| wants_previous && entry.create_revision != entry.mod_revision);
    etcd::Event {
        r#type: kind.into(),
        kv: Some(key_value(entry.clone())),
        prev_kv: previous.cloned().map(key_value),
    }
}
