//! Drives `hidra-kv` on three guests while its processes and nodes fail, and checks the history.

mod client;
mod faults;
mod history;

use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use anyhow::{Context, Result};
use hidra_guest_tests::{Cluster, Timing};
use hidra_lab::Lab;

use self::client::Load;
use self::faults::{await_writes, Store, FAULTS};

const NODES: [usize; 3] = [1, 2, 3];
const CLIENTS_PER_NODE: usize = 2;
const FAULTS_BETWEEN_PARDONS: usize = 15;

/// Runs until there have been so many answered operations and so many faults.
pub fn run(seed: u64, operations: u64, faults: usize) -> Result<()> {
    let cluster = Cluster::boot(Lab::builder().nodes(NODES.len()), Timing::PATIENT)?;
    let (mut store, load) = (Store::create(&cluster)?, Load::default());
    let mut dice = fastrand::Rng::with_seed(seed);
    let (struck, history) = thread::scope(|scope| {
        let start = |id| {
            let (node, load, dice) = (cluster.node(id), &load, dice.fork());
            scope.spawn(move || client::run(node, load, dice))
        };
        let clients = Vec::from_iter(NODES.repeat(CLIENTS_PER_NODE).into_iter().map(start));
        let struck = strike(&mut store, &load, &mut dice, (operations, faults));
        load.is_over.store(true, SeqCst);
        // A client on a paused guest would never end.
        let struck = cluster.repair().and(struck).inspect_err(|_| cluster.testify());
        (struck, Vec::from_iter(clients.into_iter().flat_map(|it| it.join().unwrap())))
    });
    history::check(&history)?;
    let struck = struck?;
    store.compare()?;
    cluster.audit()?;
    cluster.lab().expect_no_kernel_warning()?;
    let unknown = history.iter().filter(|operation| operation.end.is_none()).count();
    let answered = history.len() - unknown;
    println!(
        "Linearizable: {answered} operations, {unknown} more without an answer, {struck} faults."
    );
    Ok(())
}

/// Spreads the faults among the operations. Each round has every kind once, and half of them hit the
/// serializer.
fn strike(
    store: &mut Store,
    load: &Load,
    dice: &mut fastrand::Rng,
    (operations, faults): (u64, usize),
) -> Result<usize> {
    let (mut struck, mut round) = (0, FAULTS);
    loop {
        let due = operations * (struck as u64 + 1) / (faults as u64 + 1);
        while load.answered.load(SeqCst) < due {
            await_writes(load)?;
        }
        if struck > 0 && struck % FAULTS_BETWEEN_PARDONS == 0 {
            store.await_whole().and_then(|_| store.pardon()).context("in a rolling restart")?;
        }
        let serializer = store.await_whole()?;
        if struck == faults {
            return Ok(struck);
        } else if struck % round.len() == 0 {
            dice.shuffle(&mut round);
        }
        let (fault, id) =
            (round[struck % round.len()], [serializer, dice.usize(1..=3)][dice.usize(..2)]);
        struck += 1;
        let description = format!("{fault:?} on node {id}, with the serializer on {serializer}");
        println!("{struck:>4}  {:>7} operations  {description}", load.answered.load(SeqCst));
        store.suffer(fault, id, load).context(description)?;
    }
}
