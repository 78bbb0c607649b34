//! A store with three replicas, and a client that times its writes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use anyhow::{ensure, Result};
use hidra::NodeId;
use hidra_conformance::{Cluster, KvServer};
use hidra_kv::StoreRef;
use hidra_orb::Reference;
use tempfile::TempDir;

pub const NODES: [NodeId; 3] = [1, 2, 3];

pub struct Site {
    pub store: StoreRef,
    pub servers: BTreeMap<NodeId, KvServer>,
    pub cluster: Cluster,
    /// The cluster's own folder may be in memory.
    folder: TempDir,
}

impl Site {
    pub fn start(parent: &Path) -> Result<Self> {
        let (cluster, folder) = (Cluster::start()?, tempfile::tempdir_in(parent)?);
        let mut site = Self { store: StoreRef::nil(), servers: BTreeMap::new(), cluster, folder };
        for (id, flags) in NODES.into_iter().zip(["--create", "", ""]) {
            site.servers.insert(id, site.launch(id, flags)?.serving()?);
        }
        site.connect().map(|()| site)
    }

    pub fn connect(&mut self) -> Result<()> {
        self.store = self.cluster.orb(2)?.resolve("kv")?;
        Ok(())
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn data_dir(&self, id: NodeId) -> PathBuf {
        self.file(&id.to_string())
    }

    pub fn launch(&self, id: NodeId, flags: &str) -> Result<KvServer> {
        let mut command = KvServer::command(&self.cluster, id, flags)?;
        KvServer::spawn(command.env("HIDRA_DATA_DIR", self.data_dir(id)))
    }

    /// Times one write after another, for as long as `action` runs.
    pub fn write_during<T: Send>(
        &self,
        value: &str,
        action: impl FnOnce() -> Result<T> + Send,
    ) -> Result<(T, Waits)> {
        thread::scope(|scope| {
            let (action, mut waits) = (scope.spawn(action), Vec::new());
            while waits.is_empty() || !action.is_finished() {
                let asked = Instant::now();
                self.store.put("probe", value)?;
                waits.push(asked.elapsed());
            }
            waits.sort();
            Ok((action.join().expect("it does not panic")?, Waits(waits)))
        })
    }

    /// Gives node 3 a blank replica, and times the writes until that serves.
    pub fn replace_replica(&mut self) -> Result<Waits> {
        self.servers.remove(&3);
        fs::remove_dir_all(self.data_dir(3))?;
        self.store.put("probe", "")?;
        let blank = self.launch(3, "")?;
        let (server, waits) = self.write_during("", || blank.serving())?;
        self.servers.insert(3, server);
        Ok(waits)
    }

    /// Fails unless the replicas' states are equal.
    pub fn compare(&self) -> Result<()> {
        let verdict = self.cluster.run(1, "objects kv --compare --timeout 90")?;
        ensure!(verdict.contains("3 replicas agree"), "{verdict}");
        Ok(())
    }
}

/// How long some writes took, in rising order.
pub struct Waits(Vec<Duration>);

impl Waits {
    pub fn longest(&self) -> Duration {
        self.0[self.0.len() - 1]
    }
}

impl fmt::Display for Waits {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (count, median, longest) = (self.0.len(), self.0[self.0.len() / 2], self.longest());
        write!(
            formatter,
            "of {count} writes, the median took {median:.1?} and the slowest {longest:.1?}"
        )
    }
}
