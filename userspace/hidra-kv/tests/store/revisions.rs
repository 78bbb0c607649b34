//! Revisions, the history and its limit, and snapshots of them.

use std::collections::BTreeMap;

use anyhow::Result;
use hidra_kv::{
    Contents, Deletion, Entry, KeyRange, Position, Put, Query, Remainder, Step, Store, TooCostly,
    Transaction,
};
use hidra_orb::{CallError, Draft, Replicated};

use crate::{encode, entries, load, put, restore, write, NO_QUOTA};

type Model = BTreeMap<Vec<u8>, Entry>;

fn apply(model: &mut Model, step: &Step, revision: i64) {
    match step {
        Step::Put(it) => {
            let (create_revision, version) =
                model.get(&it.key).map_or((revision, 1), |it| (it.create_revision, it.version + 1));
            let entry = Entry {
                key: it.key.clone(),
                value: it.value.clone(),
                create_revision,
                mod_revision: revision,
                version,
                lease: 0,
            };
            model.insert(it.key.clone(), entry);
        }
        Step::Deletion(it) => model.retain(|key, _| !it.keys.contains(key)),
        _ => unreachable!(),
    }
}

/// One store is never reloaded, and the other often is.
#[test]
fn every_retained_revision_reads_as_it_was_and_a_reloaded_store_has_the_same_bytes() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut steady = Draft::new(Contents::default());
    steady.keep_history(100_000, false)?;
    steady.commit();
    let (mut reloaded, mut models, mut taken) =
        (load(&encode(&steady)?)?, vec![Model::new(); 2], Vec::new());
    for round in 0..4000 {
        let mut step = || match (random.u8(..40), random.u32(..300).to_string()) {
            (0, key) => Step::Deletion(Deletion {
                keys: KeyRange::prefix(&key[..1]),
                wants_previous: false,
            }),
            (1..8, key) => {
                Step::Deletion(Deletion { keys: KeyRange::key(key), wants_previous: false })
            }
            (_, key) => put(&key, round.to_string(), 0),
        };
        let steps = Transaction {
            conditions: Vec::new(),
            success: vec![step(), step(), step()],
            failure: Vec::new(),
        };
        let mut model = models[models.len() - 1].clone();
        steps.success.iter().for_each(|step| apply(&mut model, step, models.len() as i64));
        let revision = write(&mut steady, Step::Nested(steps.clone()))?;
        write(&mut reloaded, Step::Nested(steps))?;
        models.extend((revision as usize == models.len()).then_some(model));

        let compacted = steady.summarize()?.compacted;
        let past = random.i64(compacted.max(1)..=revision);
        assert!(entries(&steady, past)?.iter().eq(models[past as usize].values()), "{past}");
        assert!(compacted < 2 || entries(&steady, compacted - 1).is_err());
        if round % 997 == 0 && past > compacted {
            for store in [&mut steady, &mut reloaded] {
                store.compact(past)?;
                store.commit();
            }
        }
        if round % 50 == 0 {
            let bytes = encode(&reloaded)?;
            assert!(bytes == encode(&steady)? && reloaded.summarize()? == steady.summarize()?);
            reloaded = load(&bytes)?;
            let changes = |store: &Draft<Contents>| {
                store.changes(KeyRange::prefix(""), Position::before(past), true, 0)
            };
            assert_eq!(changes(&reloaded)?, changes(&steady)?);
            taken.push((steady.snapshot(), bytes));
        }
    }
    taken.iter().try_for_each(|(snapshot, bytes)| encode(snapshot).map(|it| assert!(it == *bytes)))
}

#[test]
fn a_key_that_is_written_for_ever_takes_bounded_space_by_default() -> Result<()> {
    for (value_bytes, writes) in [(64, 100_000), (1 << 20, 100)] {
        let mut store = Draft::new(Contents::default());
        for _ in 0..writes {
            store.put("key".into(), "v".repeat(value_bytes))?;
            store.commit();
        }
        let (summary, limit) = (store.summarize()?, (5 << 20).max(34 * value_bytes));
        assert!(summary.size < limit as u64 && encode(&store)?.len() < limit, "{summary:?}");
        assert!(summary.revision - summary.compacted >= 32 && summary.size > 4 << 20);
    }
    Ok(())
}

#[test]
fn a_large_revision_comes_in_parts_and_a_large_answer_in_pages_of_its_own_moment() -> Result<()> {
    let mut store = Draft::new(Contents::default());
    (0..10).try_for_each(|it| {
        write(&mut store, put(&it.to_string(), vec![it; 600_000], 0)).map(drop)
    })?;
    let all = KeyRange::prefix("");
    let success = vec![
        put("a", "first", 0),
        Step::Deletion(Deletion { keys: all.clone(), wants_previous: true }),
        put("b", "last", 0),
    ];
    let mut outcome = store
        .transact(Transaction { conditions: Vec::new(), success, failure: Vec::new() }, NO_QUOTA)?;
    store.commit();
    write(&mut store, put("5", "later", 0))?;

    let (Remainder { mut query, at }, mut keys) =
        (outcome.answers[1].remainder.remove(0), Vec::new());
    for has_more in [true, true, true, true, true, false] {
        let page = store.page(query.clone(), at)?;
        assert_eq!(page.has_more, has_more);
        keys.extend(page.entries.iter().map(|it| (it.key[0], it.value.len())));
        query.keys.start = vec![keys[keys.len() - 1].0, 0];
    }
    assert!(keys.into_iter().eq((b'0'..=b'9').map(|it| (it, 600_000)).chain([(b'a', 5)])));

    let (mut next, mut counts) = (Position::before(outcome.revision), Vec::new());
    while next.revision == outcome.revision {
        let changes = store.changes(all.clone(), next, true, 0)?;
        counts.push(changes.events.len());
        next = changes.next;
    }
    assert_eq!(counts, [3, 2, 2, 2, 2, 3]);
    Ok(())
}

#[test]
fn a_small_transaction_cannot_cost_the_store_much_time_or_memory() -> Result<()> {
    let mut store = Draft::new(Contents::default());
    let of = |success| Transaction { conditions: Vec::new(), success, failure: Vec::new() };
    write(
        &mut store,
        Step::Nested(of(Vec::from_iter((0..20_000).map(|it| put(&it.to_string(), "", 0))))),
    )?;
    write(&mut store, put("large", vec![0; 3 << 20], 0))?;
    let Step::Put(again) = put("large", "", 0) else { unreachable!() };
    let count = Step::Query(Query { count_only: true, ..Query::of(KeyRange::prefix("")) });
    for step in [
        count,
        Step::Query(Query::of(KeyRange::key("large"))),
        Step::Put(Put { keeps_value: true, ..again }),
    ] {
        store.transact(of(vec![step.clone(); 10]), NO_QUOTA)?;
        assert_eq!(store.transact(of(vec![step; 1000]), NO_QUOTA), Err(TooCostly.into()));
    }
    Ok(())
}

#[test]
fn a_restore_goes_on_above_every_revision_and_has_no_history() -> Result<()> {
    let mut store = Draft::new(Contents::default());
    write(&mut store, put("key", "saved", 0))?;
    let (saved, kept) = (encode(&store)?, entries(&store, 0)?);
    for _ in 0..3 {
        let last = (0..3).try_fold(0, |_, _| write(&mut store, put("key", "lost", 0)))?;
        // No real store makes more than one a microsecond.
        while std::time::UNIX_EPOCH.elapsed()?.as_micros() <= last as u128 + 1 {}
        store = restore(&saved)?;
        assert!(store.summarize()?.revision > last && entries(&store, 0)? == kept);
        let changes = store.changes(KeyRange::prefix(""), Position::before(last + 1), false, 0);
        assert!(matches!(changes, Err(CallError::Raised(_))));
    }
    Ok(())
}

#[test]
fn the_operations_on_text_share_the_keys_and_refuse_other_bytes() -> Result<()> {
    let mut store = Draft::new(Contents::default());
    write(&mut store, put("count", "41", 0))?;
    assert_eq!(store.add("count".into(), 1)?, 42);
    store.commit();
    assert!(
        matches!(&entries(&store, 0)?[..], [Entry { version: 2, mod_revision: 3, value, .. }] if value == b"42")
    );
    write(&mut store, put("count", [0xff], 0))?;
    assert!(store.get("count".into()).unwrap_err().to_string().contains("not text"));
    assert!(store
        .inspect(put("count", "", 0).into())
        .unwrap_err()
        .to_string()
        .contains("transact"));
    Ok(())
}
