//! The messages of replication, and the records and metadata that are stored, byte for byte. Every
//! later release must read these.

use std::fmt::Write;

use bytes::Bytes;

use super::enrolment::{Enrolled, Enrolment};
use super::metadata::Metadata;
use super::record::{Child, Effect, Identity, InSyncReplica, Invocation, Lineage};
use super::record::{ExecutionResult, Phase, Record, RequestId, Rerun, Session, Step};
use super::settings::Settings;
use super::storage::Chunk;
use super::style::Style;
use super::wire::{Absence, Ack, CatchUpMethod, Location, LogPosition, Watermarks};
use super::wire::{GroupMessage, MemberStatus, Query, Reply, ToCohort, ToSerializer, WriteQuery};
use crate::wire::Message;
use crate::{CallId, Error, Peer, Selector};

const PEER: Peer = Peer { node: 2, joined: 7, port: 9 };
const VALUE: Bytes = Bytes::from_static(b"v");

fn object() -> Identity {
    Identity { name: "o".into(), instance: 3 }
}

fn request_id() -> RequestId {
    RequestId { session: Session::Client(PEER), sequence: 4 }
}

fn invocation(phase: Phase) -> Invocation {
    Invocation { selector: Selector::Fingerprint(6), arguments: VALUE, ancestors: vec![8], phase }
}

fn step() -> Step {
    let child = Child::verdict(object(), Phase::Commit);
    Step { draws: vec![VALUE], child, answer: Some(Ok(VALUE)) }
}

fn rerun() -> Rerun {
    Rerun { invocation: Some(invocation(Phase::Abort)), draws: vec![VALUE] }
}

fn lineage() -> Lineage {
    Lineage { id: 3, supersedes: vec![1] }
}

fn enrolment() -> Enrolment {
    Enrolment::new(Enrolled { node: 2, replica: 5 }, Some(1))
}

pub(super) fn records() -> Vec<Record> {
    let outcome =
        |effect| Record::Outcome { request_id: request_id(), floor: 1, outcome: Ok(VALUE), effect };
    vec![
        Record::InSync {
            era: 0,
            epoch: 1,
            stamp: 2,
            replicas: vec![InSyncReplica { peer: PEER, replica: 5, format: 1 }],
        },
        Record::Close { client: PEER },
        outcome(Effect::None),
        outcome(Effect::Update(VALUE)),
        outcome(Effect::Rerun { rerun: rerun(), digest: 11 }),
        outcome(Effect::Commit),
        outcome(Effect::Abort),
        outcome(Effect::Prepare(Some(VALUE))),
        Record::Intent {
            request_id: request_id(),
            invocation: Some(invocation(Phase::Whole)),
            step: step(),
        },
        Record::Answer { request_id: request_id(), outcome: Ok(VALUE) },
        Record::Floor { session: Session::Object(object()), floor: 2 },
        Record::Audit,
        Record::Halt { reason: "r".into() },
        Record::Enrol(enrolment()),
        Record::Format(2),
        Record::Fork { lineage: lineage(), enrolment: enrolment() },
    ]
}

fn with_clients() -> impl Iterator<Item = Message> {
    let (call, epoch, invocation) = (CallId(4), 1, invocation(Phase::Prepare));
    let write = WriteQuery {
        call,
        epoch,
        request_id: request_id(),
        floor: 2,
        patience_us: 100,
        invocation: invocation.clone(),
    };
    let queries = [
        Query::Locate { after: 1 },
        Query::Read { call, invocation },
        Query::Write(write.clone()),
        Query::Forget { call, epoch, request_id: request_id() },
        Query::WriteWhenAble(write),
    ];
    let (serializer, replicas, locals) = (PEER, vec![PEER], vec![6]);
    let replies = [
        Reply::Located(Location {
            epoch,
            in_sync_index: 2,
            serializer,
            replicas,
            locals,
            has_primary: true,
        }),
        Reply::Absent(Absence::Blank),
        Reply::Absent(Absence::Dormant),
        Reply::Absent(Absence::Replaced),
        Reply::Deposed { epoch },
        Reply::Done { call, in_sync_index: 2, outcome: Ok(VALUE) },
        Reply::Refused { call, error: Error::failed("no") },
        Reply::Volatile,
        Reply::Awaiting(vec![2]),
    ];
    let queries = queries.map(|query| Message::Query { object: object(), query });
    queries.into_iter().chain(replies.map(|reply| Message::Replicated { object: object(), reply }))
}

fn among_replicas() -> impl Iterator<Item = Message> {
    let position = LogPosition { era: 0, epoch: 1, end: 2, is_in_sync: true, replica: 5 };
    let statuses = [
        MemberStatus::Foreign,
        MemberStatus::Creating,
        MemberStatus::Blank { replica: 5, format: 1 },
        MemberStatus::Flushing { replica: 5 },
        MemberStatus::Faulty { replica: 5 },
        MemberStatus::Stale { lineage: lineage(), is_volatile: false, position, format: 1 },
        MemberStatus::Live { replica: 5, lineage: lineage(), interface: "i".into(), format: 1 },
    ];
    let others = [
        GroupMessage::Takeover { epoch: 1, end: 2 },
        GroupMessage::Tail { epoch: 1, after: 2, records: vec![Record::Audit] },
        GroupMessage::Report { epoch: 1, end: Some(2) },
        GroupMessage::Confirm { round: 2, in_sync: (0, 1, 3) },
        GroupMessage::Confirmed { round: 2 },
    ];
    let watermarks = Watermarks { held: 3, commit: 2, everywhere: 1 };
    let offer = |method| ToCohort::Offer { seen: MemberStatus::Creating, end: 2, method };
    let appends =
        records().into_iter().map(move |it| ToCohort::Append { records: vec![it], watermarks });
    let orders = appends.chain([
        ToCohort::Execute {
            request_id: request_id(),
            invocation: invocation(Phase::Whole),
            steps: vec![step()],
        },
        ToCohort::Answer { request_id: request_id(), outcome: Ok(VALUE) },
        offer(CatchUpMethod::Log),
        offer(CatchUpMethod::Image { is_volatile: true }),
        ToCohort::Seed(Chunk { bytes: VALUE, is_last: true }),
        ToCohort::Reject(Error::failed("no")),
        ToCohort::Check { round: 2, request_id: request_id(), rerun: rerun() },
        ToCohort::Release,
    ]);
    let result = ExecutionResult {
        outcome: Ok(VALUE),
        update: Some(VALUE),
        draws: vec![VALUE],
        patience: None,
    };
    let body = [
        ToSerializer::Ack(Ack { held: 1, stored: 1, backlog_mib: 2, wanted: 3, is_retiring: true }),
        ToSerializer::Nest { request_id: request_id(), step: step() },
        ToSerializer::Executed { request_id: request_id(), result },
        ToSerializer::Seeded { offset: 1 },
        ToSerializer::Checked { round: 2, digest: 11 },
        ToSerializer::Audited { index: 2, digest: 11 },
        ToSerializer::Declined,
        ToSerializer::Suspended { request_id: request_id() },
    ];
    let notes = statuses.into_iter().map(GroupMessage::MemberStatus).chain(others);
    let notes = notes.chain(orders.map(|body| GroupMessage::ToCohort { epoch: 1, body }));
    let notes = notes.chain(body.map(|body| GroupMessage::ToSerializer { epoch: 1, body }));
    notes.map(|message| Message::GroupMessage { name: "o".into(), stamp: 5, message })
}

/// What starts a new replica's image, in each style.
fn metadata() -> impl Iterator<Item = Metadata> {
    let asynchronous = Style::Asynchronous { max_loss: 7 };
    let styles = [Style::default(), Style::Active, Style::Passive, asynchronous, Style::checked(1)];
    styles.into_iter().map(|style| {
        let mut metadata =
            Metadata::new(3, Settings { min_replicas: Some(1), style, is_volatile: false }, 1);
        records().iter().for_each(|record| metadata.enter(record));
        metadata
    })
}

fn batches() -> [Message; 3] {
    [
        Message::TakesBatches,
        Message::Queries { object: object(), queries: vec![Query::Locate { after: 1 }; 2] },
        Message::Replies { object: object(), replies: vec![Reply::Deposed { epoch: 1 }; 2] },
    ]
}

#[test]
fn each_message_and_image_has_its_bytes() {
    let messages = with_clients().chain(among_replicas()).chain(batches()).map(|message| {
        let bytes = message.encode();
        assert_eq!(Message::decode(&bytes), Some(message));
        bytes
    });
    let mut text = String::new();
    for bytes in messages.chain(metadata().map(|metadata| metadata.encode())) {
        bytes.iter().for_each(|byte| write!(text, "{byte:02x}").unwrap());
        text.push('\n');
    }
    assert!(text.lines().eq(include_str!("samples.hex").lines()), "they are now:\n{text}");
}
