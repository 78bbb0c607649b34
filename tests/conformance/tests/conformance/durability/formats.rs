//! Upgrading an object to a build with another `FORMAT`.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use anyhow::Result;
use hidra::NodeId;
use hidra_conformance::{until, Cluster};
use hidra_orb::{Draft, ErrorKind, Host, Replica, Replicated, Skeleton, Start};

use super::{await_no_replica, await_three_equal_copies};

mod old {
    use hidra_orb::{Draft, Replicated, Result};
    use serde::{Deserialize, Serialize};

    hidra_orb::include_idl!("stock_1");

    pub struct State(pub i32);

    #[derive(Serialize, Deserialize)]
    pub enum Update {
        Add(i32),
    }

    impl Replicated for State {
        type Update = Update;
        type Snapshot = i32;

        fn apply(&mut self, Update::Add(amount): Update) {
            self.0 += amount;
        }

        fn snapshot(&self) -> i32 {
            self.0
        }

        fn restore(count: i32) -> Self {
            Self(count)
        }
    }

    impl Stock for Draft<State> {
        fn add(&mut self, amount: i32) -> Result<i64> {
            self.checkpoint(Update::Add(amount));
            Ok((self.0 + amount).into())
        }

        fn count(&self) -> Result<i64> {
            Ok(self.0.into())
        }
    }
}

/// A build with another snapshot, and a new kind of update.
mod new {
    use hidra_orb::{Draft, Earlier, Replicated, Result};
    use serde::{Deserialize, Serialize};

    hidra_orb::include_idl!("stock_2");

    #[derive(Clone, Serialize, Deserialize)]
    pub struct State {
        label: String,
        count: i64,
    }

    #[derive(Serialize, Deserialize)]
    pub enum Update {
        Add(i32),
        Rename(String),
    }

    impl Replicated for State {
        type Update = Update;
        type Snapshot = Self;

        const FORMAT: u32 = 2;
        const OLDEST_FORMAT: u32 = 1;

        fn apply(&mut self, update: Update) {
            match update {
                Update::Add(amount) => self.count += i64::from(amount),
                Update::Rename(label) => self.label = label,
            }
        }

        fn snapshot(&self) -> Self {
            self.clone()
        }

        fn restore(snapshot: Self) -> Self {
            snapshot
        }

        fn migrate_snapshot(earlier: &mut Earlier) -> Result<Self> {
            assert_eq!(earlier.format(), 1);
            Ok(Self { label: "unnamed".into(), count: earlier.read::<i32>()?.into() })
        }

        fn is_readable_in(update: &Update, _format: u32) -> bool {
            matches!(update, Update::Add(_))
        }
    }

    impl Stock for Draft<State> {
        fn add(&mut self, amount: i32) -> Result<i64> {
            self.checkpoint(Update::Add(amount));
            Ok(self.count + i64::from(amount))
        }

        fn count(&self) -> Result<i64> {
            Ok(self.count)
        }

        fn rename(&mut self, label: String) -> Result<()> {
            self.checkpoint(Update::Rename(label));
            Ok(())
        }

        fn label(&self) -> Result<String> {
            Ok(self.label.clone())
        }
    }
}

/// A build whose updates have other bytes than the old one's, so that only its hook can read those.
mod rewritten {
    use hidra_orb::{Draft, Earlier, Replicated, Result};

    use super::old;

    pub struct State(i64);

    impl Replicated for State {
        type Update = String;
        type Snapshot = String;

        const FORMAT: u32 = 2;
        const OLDEST_FORMAT: u32 = 1;

        fn apply(&mut self, amount: String) {
            self.0 += Self::restore(amount).0;
        }

        fn snapshot(&self) -> String {
            self.0.to_string()
        }

        fn restore(count: String) -> Self {
            Self(count.parse().expect("it is a number"))
        }

        fn migrate_snapshot(earlier: &mut Earlier) -> Result<String> {
            earlier.read().map(|count: i32| count.to_string())
        }

        fn migrate_update(earlier: &mut Earlier) -> Result<String> {
            earlier.read().map(|old::Update::Add(amount)| amount.to_string())
        }
    }

    impl old::Stock for Draft<State> {
        fn add(&mut self, amount: i32) -> Result<i64> {
            self.checkpoint(amount.to_string());
            Ok(self.0 + i64::from(amount))
        }

        fn count(&self) -> Result<i64> {
            Ok(self.0)
        }
    }
}

/// Starts a replica of the build that `R` and `S` belong to, and does not wait.
fn launch<R, S>(cluster: &Cluster, id: NodeId, start: Start<S>) -> Result<(Host, Replica)>
where
    R: Skeleton<Draft<S>>,
    S: Replicated,
{
    let host = cluster.host(id)?;
    let replica = host.replicate_by_updates::<R, S>("stock", start)?;
    Ok((host, replica))
}

fn current((host, replica): (Host, Replica)) -> Result<Host> {
    replica.wait_until_current()?;
    Ok(host)
}

fn three_old_replicas(cluster: &Cluster, count: i32) -> Result<Vec<Host>> {
    let starts = [(1, Start::create(old::State(count))), (2, Start::join()), (3, Start::join())];
    starts
        .into_iter()
        .map(|(id, it)| current(launch::<old::StockRef, _>(cluster, id, it)?))
        .collect()
}

#[test]
fn scenario_24_a_new_kind_of_update_is_rolled_in_with_no_downtime() -> Result<()> {
    let cluster = Cluster::start()?;
    let mut hosts = three_old_replicas(&cluster, 0)?;
    let old_client: old::StockRef = cluster.orb(2)?.resolve("stock")?;
    let new_client: new::StockRef = cluster.orb(3)?.resolve("stock")?;
    let is_over = AtomicBool::new(false);
    let count = || {
        for sum in (1..).take_while(|_| !is_over.load(SeqCst)) {
            assert_eq!([old_client.add(1), old_client.count()], [Ok(sum), Ok(sum)]);
        }
    };
    let await_writes = || {
        let before = new_client.count()?;
        until("more writes", || Ok(new_client.count()? > before + 3))
    };
    let mut upgrade = || {
        for id in [1, 2, 3] {
            hosts.remove(0).close()?;
            await_writes()?;
            if id == 3 {
                // Only the new build runs, but node 3 might yet return with the old one.
                assert_eq!(
                    new_client.rename("early").map_err(|it| it.kind()),
                    Err(ErrorKind::Unsupported)
                );
                assert_eq!(
                    cluster.await_replicas(1, "stock", |it| it.current_copies == 2)?.format,
                    1
                );
            }
            hosts.push(current(launch::<new::StockRef, new::State>(&cluster, id, Start::join())?)?);
            await_writes()?;
        }
        cluster.await_replicas(1, "stock", |it| it.format == 2)?;
        assert_eq!(new_client.label()?, "unnamed");
        new_client.rename("nails")?;
        await_writes()
    };
    thread::scope(|scope| {
        scope.spawn(count);
        let _stop = StopOnDrop(&is_over);
        upgrade()
    })?;
    await_three_equal_copies(&cluster, "stock")?;

    // The old build is now refused, and leaves the data as it is.
    hosts.remove(2).close()?;
    let refusal = launch::<old::StockRef, old::State>(&cluster, 3, Start::join()).and_then(current);
    let refusal: hidra_orb::Error = refusal.map(drop).unwrap_err().downcast()?;
    assert!(
        refusal.kind() == ErrorKind::Mismatch && refusal.message().contains("format"),
        "{refusal}"
    );

    let total = new_client.count()?;
    drop(hosts);
    await_no_replica(&cluster)?;
    let hosts = [2, 3].map(|id| launch::<new::StockRef, new::State>(&cluster, id, Start::join()));
    let _hosts = hosts.into_iter().map(|it| current(it?)).collect::<Result<Vec<_>>>()?;
    assert_eq!((new_client.count()?, new_client.label()?), (total, "nails".into()));
    Ok(())
}

#[test]
fn scenario_24_an_old_stored_log_and_an_old_snapshot_file_are_migrated() -> Result<()> {
    let cluster = Cluster::start()?;
    let launch = |id, start| launch::<old::StockRef, rewritten::State>(&cluster, id, start);
    let resolve = || anyhow::Ok(cluster.orb(1)?.resolve::<old::StockRef>("stock")?);
    let (hosts, mut file) = (three_old_replicas(&cluster, 1000)?, Vec::new());
    resolve()?.add(200)?;
    cluster.orb(1)?.save("stock", &mut file)?;
    resolve()?.add(30)?;
    drop(hosts);

    // The second round reads a log that has updates of both formats.
    for total in [1234, 1238] {
        await_no_replica(&cluster)?;
        let hosts = [1, 2, 3].map(|id| launch(id, Start::join()));
        let _hosts = hosts.into_iter().map(|it| current(it?)).collect::<Result<Vec<_>>>()?;
        cluster.await_replicas(1, "stock", |it| it.format == 2)?;
        assert_eq!(resolve()?.add(4)?, total);
        await_three_equal_copies(&cluster, "stock")?;
    }

    await_no_replica(&cluster)?;
    let _host = current(launch(1, Start::restore(file))?)?;
    assert_eq!(resolve()?.add(5)?, 1205);
    Ok(())
}

/// Ends the client's thread even if an assertion fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
