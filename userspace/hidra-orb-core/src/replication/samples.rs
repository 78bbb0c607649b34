//! The messages of replication, byte for byte. Every later release must read these.

use std::fmt::Write;

use bytes::Bytes;

use super::metadata::Metadata;
use super::record::{
    Child, Effect, Identity, Invocation, Phase, Product, Record, RequestId, Rerun,
};
use super::record::{InSyncReplica, Session, Step};
use super::wire::{Absence, Ack, Kind, Location, LogPosition, Note, Order, Progress};
use super::{MemberStatus, Query, Reply, Style};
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

fn records() -> Vec<Record> {
    let outcome =
        |effect| Record::Outcome { request_id: request_id(), floor: 1, outcome: Ok(VALUE), effect };
    vec![
        Record::InSync {
            epoch: 1,
            stamp: 2,
            replicas: vec![InSyncReplica { peer: PEER, replica: 5 }],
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
    ]
}

fn with_clients() -> impl Iterator<Item = Message> {
    let (call, epoch, invocation) = (CallId(4), 1, invocation(Phase::Prepare));
    let queries = [
        Query::Locate { after: 1 },
        Query::Read { call, invocation: invocation.clone() },
        Query::Write {
            call,
            epoch,
            request_id: request_id(),
            floor: 2,
            patience_us: 100,
            invocation,
        },
        Query::Forget { call, epoch, request_id: request_id() },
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
    ];
    let queries = queries.map(|query| Message::Query { object: object(), query });
    queries.into_iter().chain(replies.map(|reply| Message::Replicated { object: object(), reply }))
}

fn among_replicas() -> impl Iterator<Item = Message> {
    let position = LogPosition { epoch: 1, end: 2, is_in_sync: true, replica: 5 };
    let standings = [
        MemberStatus::Foreign,
        MemberStatus::Founding,
        MemberStatus::Blank { replica: 5 },
        MemberStatus::Stale { instance: 3, position },
        MemberStatus::Live { instance: 3, kind: Kind { interface: "i".into(), format: 1 } },
    ];
    let takeover = [
        Note::Takeover { epoch: 1, end: 2 },
        Note::Tail { epoch: 1, after: 2, records: vec![Record::Audit] },
        Note::Report { epoch: 1, end: Some(2) },
    ];
    let appends = records().into_iter().map(|it| Order::Append { records: vec![it], commit: 2 });
    let orders = appends.chain([
        Order::Execute {
            request_id: request_id(),
            invocation: invocation(Phase::Whole),
            steps: vec![step()],
        },
        Order::Answer { request_id: request_id(), outcome: Ok(VALUE) },
        Order::Seed { offset: 1, total: 2, bytes: VALUE },
        Order::Dismiss(Error::failed("no")),
        Order::Check { round: 2, request_id: request_id(), rerun: rerun() },
    ]);
    let product = Product { outcome: Ok(VALUE), update: Some(VALUE), draws: vec![VALUE] };
    let progress = [
        Progress::Ack(Ack { held: 1, backlog_mib: 2, wanted: 3 }),
        Progress::Nest { request_id: request_id(), step: step() },
        Progress::Executed { request_id: request_id(), product },
        Progress::Seeded { offset: 1 },
        Progress::Checked { round: 2, digest: 11 },
        Progress::Audited { index: 2, digest: 11 },
    ];
    let notes = standings.into_iter().map(Note::MemberStatus).chain(takeover);
    let notes = notes.chain(orders.map(|order| Note::Order { epoch: 1, order }));
    let notes = notes.chain(progress.map(|progress| Note::Progress { epoch: 1, progress }));
    notes.map(|note| Message::Note { name: "o".into(), stamp: 5, note })
}

/// What starts a new replica's image, in each style.
fn metadata() -> impl Iterator<Item = Metadata> {
    let asynchronous = Style::Asynchronous { max_loss: 7 };
    let styles = [Style::default(), Style::Active, Style::Passive, asynchronous, Style::checked(1)];
    styles.into_iter().map(|style| {
        let mut metadata = Metadata::new(3, 1, style);
        records().iter().for_each(|record| metadata.enter(record));
        metadata
    })
}

#[test]
fn each_message_and_image_has_its_bytes() {
    let messages = with_clients().chain(among_replicas()).map(|message| {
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
