//! The store's state, without a cluster.

mod imports;
mod leases;
mod locks;
mod revisions;

use anyhow::Result;
use hidra_kv::{Contents, Entry, KeyRange, Put, Query, Quota, Step, Store};
use hidra_orb::{Draft, Replicated};

const NO_QUOTA: Quota = Quota { size: 0, member: 0 };

fn encode(contents: &Contents) -> Result<Vec<u8>> {
    Ok(postcard::to_stdvec(&contents.snapshot())?)
}

fn load(bytes: &[u8]) -> Result<Draft<Contents>> {
    Ok(Draft::new(Contents::restore(postcard::from_bytes(bytes)?)))
}

fn restore(bytes: &[u8]) -> Result<Draft<Contents>> {
    let mut contents = Contents::restore(postcard::from_bytes(bytes)?);
    contents.after_restore();
    Ok(Draft::new(contents))
}

fn put(key: &str, value: impl Into<Vec<u8>>, lease: i64) -> Step {
    Step::Put(Put {
        key: key.into(),
        value: value.into(),
        lease,
        keeps_value: false,
        keeps_lease: false,
        wants_previous: false,
    })
}

fn write(store: &mut Draft<Contents>, step: Step) -> Result<i64> {
    let revision = store.transact(step.into(), NO_QUOTA)?.revision;
    store.commit();
    Ok(revision)
}

fn entries(store: &Draft<Contents>, revision: i64) -> Result<Vec<Entry>> {
    let query = Query { revision, ..Query::of(KeyRange::prefix("")) };
    Ok(store.inspect(Step::Query(query).into())?.answers.remove(0).entries)
}
