//! Drives `hidra-kv` and the example bank on three guests while processes, nodes and the power fail,
//! and checks what their clients saw.

mod bank;
mod client;
mod faults;
mod history;
mod install;
mod leases;
mod load;
mod servers;
mod session;
mod watches;

use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure, Context, Result};
use hidra_lab::Lab;

use self::faults::{rollback_script, Fault, PowerCut, FAULTS};
use self::load::Load;
use self::servers::Servers;
use crate::api::{self, LOOPBACK};
use crate::{Cluster, Timing};

const NODES: [usize; 3] = [1, 2, 3];
const FAULTS_BETWEEN_RESTARTS: usize = 15;

/// How long a run is.
#[derive(clap::Args)]
pub struct Plan {
    /// The least number of answered operations on the store
    #[arg(long, default_value_t = 5_000)]
    pub operations: u64,
    /// How many faults strike while the cluster has power
    #[arg(long, default_value_t = 2 * FAULTS.len())]
    pub faults: usize,
    /// How often all nodes lose power at once
    #[arg(long, default_value_t = 50)]
    pub power_cuts: usize,
    /// Loses answered writes on purpose, so that the checks must fail
    #[arg(long)]
    pub sabotage: Option<Sabotage>,
}

/// A way to show that the checks can fail.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Sabotage {
    /// At every second power cut, the disks go back to what they held at the one before
    Rollback,
}

/// Carries out a plan. The seed decides the faults and the requests, but not the guests' timing.
pub fn run(seed: u64, plan: &Plan) -> Result<()> {
    ensure!(plan.sabotage.is_none() || plan.power_cuts >= 2, "a rollback needs two power cuts");
    let cluster = Cluster::boot(Lab::builder().nodes(NODES.len()), Timing::PATIENT)?;
    install::programs(cluster.lab())?;
    let mut servers = Servers::new(&cluster);
    drive(&mut servers, fastrand::Rng::with_seed(seed), plan).inspect_err(|_| servers.dump())?;
    cluster.audit()?;
    Ok(cluster.lab().expect_no_kernel_warning()?)
}

fn drive(servers: &mut Servers, mut random: fastrand::Rng, plan: &Plan) -> Result<()> {
    let (cluster, load) = (servers.cluster, &Load::default());
    servers.start(&NODES)?;
    servers.await_whole()?;
    bank::fill_vault(cluster.node(1))?;
    let (struck, mut history, transfers, watched, leases) = thread::scope(|scope| {
        let clients = NODES.map(|id| {
            client::CLIENTS.map(|client| {
                let random = random.fork();
                scope.spawn(move || client::run(cluster.node(id), client, load, random))
            })
        });
        let holders = NODES.map(|id| {
            let random = random.fork();
            scope.spawn(move || leases::run(cluster.node(id), load, random))
        });
        let watchers = NODES.map(|id| {
            scope.spawn(move || api::follow(cluster.node(id), &[LOOPBACK], |_| load.goes_on()))
        });
        let tellers = NODES.map(|id| {
            let random = random.fork();
            scope.spawn(move || bank::run(cluster.node(id), load, random))
        });
        let struck = strike(servers, load, &mut random, plan);
        load.is_over.store(true, SeqCst);
        // A client on a paused guest would never end.
        let struck = struck.and(cluster.repair());
        let history =
            Vec::from_iter(clients.into_iter().flatten().flat_map(|it| it.join().unwrap()));
        let transfers = Vec::from_iter(tellers.into_iter().flat_map(|it| it.join().unwrap()));
        let leases = Vec::from_iter(holders.into_iter().flat_map(|it| it.join().unwrap()));
        (struck, history, transfers, watchers.map(|it| it.join().unwrap()), leases)
    });
    // A wrong answer matters more than whatever ended the run early.
    let ended = struck.and_then(|()| servers.await_idle());
    let ended = ended.and_then(|()| client::read_back(cluster.node(1), &mut history));
    let audited = ended.and_then(|()| bank::audit(cluster.node(1), &transfers));
    let transferred = match (history::check(&history), audited) {
        (Err(store), Err(bank)) => bail!("{store:#}\nBesides, {bank:#}"),
        (store, bank) => store.and(bank)?,
    };
    let expired = leases::check(&leases)?;
    leases::await_last(cluster.node(1))?;
    let revisions = watches::check(cluster.node(1), Vec::from(watched), &history)?;
    servers.compare()?;

    let unknown = history.iter().filter(|operation| operation.end.is_none()).count();
    println!("After {} faults and {} power cuts:", plan.faults, plan.power_cuts);
    println!(
        "{} operations and {unknown} without an answer are linearizable.",
        history.len() - unknown
    );
    println!("Three watches have told of {revisions} revisions once and in order.");
    println!("Of {} leases, {expired} were seen to expire, and none early.", leases.len());
    println!("The bank has its total, and all {transferred} answered transfers.");
    Ok(())
}

/// The faults, and `None` for each power cut. Each round of faults has every kind once.
fn schedule(random: &mut fastrand::Rng, plan: &Plan) -> Vec<Option<Fault>> {
    let rounds = std::iter::repeat_with(|| {
        let mut round = FAULTS;
        random.shuffle(&mut round);
        round
    });
    let mut schedule = Vec::from_iter(rounds.flatten().take(plan.faults).map(Some));
    (0..plan.power_cuts).for_each(|_| schedule.insert(random.usize(..=schedule.len()), None));
    schedule
}

/// Spreads the schedule among the operations. At least half of the faults choose the serializer's node.
fn strike(
    servers: &mut Servers,
    load: &Load,
    random: &mut fastrand::Rng,
    plan: &Plan,
) -> Result<()> {
    let (schedule, began) = (schedule(random, plan), Instant::now());
    let sabotage = plan.sabotage.map(|Sabotage::Rollback| rollback_script());
    let await_share = |share: usize| {
        let due = plan.operations * share as u64 / (schedule.len() as u64 + 1);
        while load.answered.load(SeqCst) < due {
            load.await_writes()?;
        }
        anyhow::Ok(())
    };
    let mut faults_since_restart = 0;
    for (number, &fault) in (1..).zip(&schedule) {
        await_share(number)?;
        if faults_since_restart == FAULTS_BETWEEN_RESTARTS {
            servers
                .await_whole()
                .and_then(|_| servers.restart_in_turn())
                .context("in a rolling restart")?;
            faults_since_restart = 0;
        }
        let serializer = servers.await_whole()?;
        let id = [serializer, random.usize(1..=NODES.len())][random.usize(..2)];
        let announce = |what: String| {
            let (seconds, answered) = (began.elapsed().as_secs(), load.answered.load(SeqCst));
            let description = format!("{what}, with the serializer on {serializer}");
            println!("{number:>4} {seconds:>5} s {answered:>7} operations  {description}");
            description
        };
        if let Some(fault) = fault {
            let description = announce(format!("{fault:?} for node {id}"));
            servers.suffer(fault, id, load).context(description)?;
            faults_since_restart += 1;
        } else {
            let again_after =
                (random.u8(..10) == 0).then(|| Duration::from_millis(random.u64(..1500)));
            let cut = PowerCut { again_after, latecomer: random.bool().then_some(id) };
            let description = announce(format!("{cut:?}"));
            servers.cut_power(&cut, sabotage.as_deref(), load).context(description)?;
            // Nodes forget their quarantines when they boot.
            faults_since_restart = 0;
        }
    }
    await_share(schedule.len() + 1)
}
