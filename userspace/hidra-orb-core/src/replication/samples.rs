//! The messages of replication, byte for byte. Every later release must read these.

use std::fmt::Write;

use bytes::Bytes;

use super::annals::Annals;
use super::record::{Child, Effect, Identity, Invocation, Phase, Product, Record, Rerun, Roi};
use super::record::{Seat, Session, Step};
use super::wire::{Absence, Ack, Credentials, Kind, Location, Note, Order, Progress};
use super::{Query, Reply, Standing, Style};
use crate::wire::Message;
use crate::{CallId, Error, Peer, Selector};

const PEER: Peer = Peer { node: 2, joined: 7, port: 9 };
const VALUE: Bytes = Bytes::from_static(b"v");

fn object() -> Identity {
    Identity { name: "o".into(), instance: 3 }
}

fn roi() -> Roi {
    Roi { session: Session::Client(PEER), sequence: 4 }
}

fn invocation(phase: Phase) -> Invocation {
    Invocation { selector: Selector::Fingerprint(6), arguments: VALUE, lineage: vec![8], phase }
}

fn step() -> Step {
    let child = Child::verdict(object(), Phase::Commit);
    Step { draws: vec![VALUE], child, answer: Some(Ok(VALUE)) }
}

fn rerun() -> Rerun {
    Rerun { invocation: Some(invocation(Phase::Abort)), draws: vec![VALUE] }
}

fn records() -> Vec<Record> {
    let outcome = |effect| Record::Outcome { roi: roi(), floor: 1, outcome: Ok(VALUE), effect };
    vec![
        Record::Roster { epoch: 1, stamp: 2, seats: vec![Seat { peer: PEER, replica: 5 }] },
        Record::Close { client: PEER },
        outcome(Effect::None),
        outcome(Effect::Update(VALUE)),
        outcome(Effect::Rerun { rerun: rerun(), digest: 11 }),
        outcome(Effect::Commit),
        outcome(Effect::Abort),
        outcome(Effect::Prepare(Some(VALUE))),
        Record::Intent { roi: roi(), invocation: Some(invocation(Phase::Whole)), step: step() },
        Record::Answer { roi: roi(), outcome: Ok(VALUE) },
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
        Query::Write { call, epoch, roi: roi(), floor: 2, patience_us: 100, invocation },
        Query::Forget { call, epoch, roi: roi() },
    ];
    let (serializer, replicas, locals) = (PEER, vec![PEER], vec![6]);
    let replies = [
        Reply::Located(Location {
            epoch,
            roster_index: 2,
            serializer,
            replicas,
            locals,
            has_primary: true,
        }),
        Reply::Absent(Absence::Blank),
        Reply::Absent(Absence::Dormant),
        Reply::Absent(Absence::Replaced),
        Reply::Deposed { epoch },
        Reply::Done { call, roster_index: 2, outcome: Ok(VALUE) },
    ];
    let queries = queries.map(|query| Message::Query { object: object(), query });
    queries.into_iter().chain(replies.map(|reply| Message::Replicated { object: object(), reply }))
}

fn among_replicas() -> impl Iterator<Item = Message> {
    let credentials = Credentials { epoch: 1, end: 2, is_seated: true, replica: 5 };
    let standings = [
        Standing::Foreign,
        Standing::Founding,
        Standing::Blank { replica: 5 },
        Standing::Suspect { instance: 3, credentials },
        Standing::Live { instance: 3, kind: Kind { interface: "i".into(), format: 1 } },
    ];
    let takeover = [
        Note::Takeover { epoch: 1, end: 2 },
        Note::Tail { epoch: 1, after: 2, records: vec![Record::Audit] },
        Note::Report { epoch: 1, end: Some(2) },
    ];
    let appends = records().into_iter().map(|it| Order::Append { records: vec![it], commit: 2 });
    let orders = appends.chain([
        Order::Execute { roi: roi(), invocation: invocation(Phase::Whole), steps: vec![step()] },
        Order::Answer { roi: roi(), outcome: Ok(VALUE) },
        Order::Seed { offset: 1, total: 2, bytes: VALUE },
        Order::Dismiss(Error::failed("no")),
        Order::Check { round: 2, roi: roi(), rerun: rerun() },
    ]);
    let product = Product { outcome: Ok(VALUE), update: Some(VALUE), draws: vec![VALUE] };
    let progress = [
        Progress::Ack(Ack { held: 1, backlog_mib: 2, wanted: 3 }),
        Progress::Nest { roi: roi(), step: step() },
        Progress::Executed { roi: roi(), product },
        Progress::Seeded { offset: 1 },
        Progress::Checked { round: 2, digest: 11 },
        Progress::Audited { index: 2, digest: 11 },
    ];
    let notes = standings.into_iter().map(Note::Standing).chain(takeover);
    let notes = notes.chain(orders.map(|order| Note::Order { epoch: 1, order }));
    let notes = notes.chain(progress.map(|progress| Note::Progress { epoch: 1, progress }));
    notes.map(|note| Message::Note { name: "o".into(), stamp: 5, note })
}

/// What starts a new replica's image, in each style.
fn annals() -> impl Iterator<Item = Annals> {
    let asynchronous = Style::Asynchronous { max_loss: 7 };
    let styles = [Style::default(), Style::Active, Style::Passive, asynchronous, Style::checked(1)];
    styles.into_iter().map(|style| {
        let mut annals = Annals::new(3, 1, style);
        records().iter().for_each(|record| annals.enter(record));
        annals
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
    for bytes in messages.chain(annals().map(|annals| annals.encode())) {
        bytes.iter().for_each(|byte| write!(text, "{byte:02x}").unwrap());
        text.push('\n');
    }
    assert!(text.lines().eq(include_str!("samples.hex").lines()), "they are now:\n{text}");
}
