//! The decoders of frames' bodies. What they take must encode to the same bytes.

use std::collections::BTreeMap;

use hidra_core::charter::CharterTag;
use hidra_core::wire::control::Message;
use hidra_core::wire::data::{Change, Notice, Record, Segment};
use hidra_core::wire::probe::ProbeMessage;
use hidra_core::wire::{Field, Malformed, Plane, Reader, Writer};

use crate::{live, Outcomes};

/// The first byte is the plane.
pub fn run(input: &[u8]) -> Outcomes {
    let outcome = match input {
        [plane, body @ ..] if *plane == Plane::Control as u8 => control(Reader(body)),
        [_, body @ ..] => data(Reader(body)),
        [] => Err(Malformed),
    };
    Outcomes::of(outcome.is_ok())
}

/// A short body of each kind that live nodes send.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = BTreeMap::new();
    for (kind, frame) in live::samples() {
        let body = &frame.body[..frame.body.len().min(300)];
        seeds.insert(kind, [&[frame.plane as u8], body].concat());
    }
    seeds.into_values().collect()
}

fn control(mut body: Reader<'_>) -> Result<(), Malformed> {
    if ProbeMessage::starts(body) {
        return round_trip::<ProbeMessage>(&mut body).map(drop);
    }
    if let Message::Charter { charters, .. } = round_trip(&mut body)? {
        // Borrowed charters are copied as they came, so only their decoded form proves anything.
        assert_eq!(encode(&charters.get().expect("they were checked")), encode(&charters));
    }
    round_trip::<CharterTag>(&mut body).map(drop)
}

fn data(mut body: Reader<'_>) -> Result<(), Malformed> {
    // Its flag may announce a set that is empty, so the same segment has two forms.
    let segment: Segment<'_> = body.get()?;
    let bytes = encode(&segment);
    let again: Segment<'_> = round_trip(&mut Reader(&bytes)).expect("it was just written");
    let fields = |Segment { view, since, ack, payload }: Segment<'_>| {
        let payload =
            payload.map(|it| (it.sequence, it.transmission, it.is_followed, it.records.to_vec()));
        (view, since, ack.next, ack.latest, ack.kept, payload)
    };
    assert_eq!(fields(again), fields(segment));

    let mut records = Reader(segment.payload.map_or(&[], |payload| payload.records));
    while !records.0.is_empty() {
        if let Record::Group { notice: Notice::Propose { changes, .. }, .. } =
            round_trip(&mut records)?
        {
            let mut changes = Reader(changes);
            while !changes.0.is_empty() {
                round_trip::<Change>(&mut changes)?;
            }
        }
    }
    Ok(())
}

fn round_trip<'a, T: Field<'a>>(reader: &mut Reader<'a>) -> Result<T, Malformed> {
    let before = reader.0;
    let value = reader.get()?;
    assert_eq!(encode(&value), before[..before.len() - reader.0.len()]);
    Ok(value)
}

fn encode<'a>(value: &impl Field<'a>) -> Vec<u8> {
    let mut buffer = [0; 1 << 14];
    let mut writer = Writer::new(&mut buffer);
    writer.put(value);
    writer.finish().expect("no input is this long").to_vec()
}
