//! What an operator asks of a node.

use hidra_core::errno::Errno;
use hidra_core::membership::stable::RECORD_BYTES;
use hidra_core::membership::{Membership, Run, RunParams};
use hidra_core::time::Instant;
use hidra_core::uapi::{self, ForceQuorum, Key, Reconfigure, SetKeys, Up};
use hidra_core::wire::Versions;
use zerocopy::FromZeros;

use crate::observe::node_set;
use crate::trace::{self, Action};
use crate::{Charter, Id, World};

/// One machine's release and configuration, which count when its node comes up.
#[derive(Clone, Debug)]
pub struct Config {
    /// The cluster's name.
    pub name: &'static str,
    /// The charter, for as long as the state file has none. Its timeout is the watchdog's.
    pub charter: Charter,
    /// The keys, oldest first. Each is the byte that it repeats.
    pub keys: Vec<u8>,
    /// The wire versions that it speaks.
    pub versions: Versions,
    /// The largest frame.
    pub mtu: u32,
    /// Whether the node votes without a past. The first `start` uses it up.
    pub bootstrap: bool,
}

impl World {
    /// The machine's configuration, for editing.
    pub fn config(&mut self, id: Id) -> &mut Config {
        &mut self.machine(id).config
    }

    /// Boots the machine if it is off, and brings its node up if it is down.
    #[track_caller]
    pub fn start(&mut self, id: Id) {
        self.try_start(id).expect("the node comes up");
    }

    /// Like [`Self::start`], for when the request may be refused.
    pub fn try_start(&mut self, id: Id) -> Result<(), Errno> {
        if self.machine(id).memory.is_none() {
            self.boot(id);
        }
        let second_link = self.second_link();
        let machine = &mut self.machines[id as usize - 1];
        let (memory, config) = (machine.memory.as_mut().unwrap(), &mut machine.config);
        if memory.membership.is_up() || memory.backlog.is_some() {
            return Ok(());
        }
        if memory.watchdog.is_some() {
            return Err(Errno::Busy);
        }
        // As `Down` does, wait for the last run's write.
        machine.disk.finish();
        let (charter, nodes) = config.charter.request();
        let guarded = charter.watchdog_ms > 0 && !config.charter.witnesses.contains(&machine.node);
        let flag = |flag, set| if set { flag } else { 0 };
        let mut up = Up {
            node: machine.node,
            node_count: charter.node_count,
            tie_breaker: charter.tie_breaker,
            heartbeat_us: charter.heartbeat_us,
            lease_us: charter.lease_us,
            watchdog_ms: charter.watchdog_ms,
            mtu: config.mtu,
            key_count: config.keys.len() as u32,
            second_link,
            flags: flag(uapi::UP_BOOTSTRAP, config.bootstrap) | flag(uapi::UP_WATCHDOG, guarded),
            ..Up::new_zeroed()
        };
        up.name[..config.name.len()].copy_from_slice(config.name.as_bytes());
        let params = RunParams {
            up: &up,
            nodes: &nodes,
            keys: &expand(&config.keys),
            session: std::array::from_fn(|_| self.rng.u8(..)),
            versions: config.versions,
        };
        let now = memory.tick(self.now);
        let mut run = Run::new(now, &params, &machine.disk.file)?;
        let mut record = Box::new([0; RECORD_BYTES]);
        assert!(run.poll_write(now, &mut record));
        trace::record(self.now, id, || Action::Wrote(record.to_vec()));
        machine.disk.writing = Some(record);
        machine.disk.finish();
        run.handle_written(now, true);
        memory.membership.start(now, run);
        memory.sent.fill(0);
        (config.bootstrap, memory.mtu, machine.runs) = (false, config.mtu, machine.runs + 1);
        self.checks.started(id);
        if guarded {
            self.arm_watchdog(id, up.watchdog_ms);
        }
        self.flush(id);
        Ok(())
    }

    /// Takes the node down, with a goodbye.
    pub fn stop(&mut self, id: Id) {
        self.stop_for(id, uapi::DOWN_REQUESTED);
    }

    /// Takes the node down for a `DOWN_*` reason.
    pub fn stop_for(&mut self, id: Id, reason: u32) {
        let _ = self.request(id, |membership, now| {
            membership.stop(now, reason);
            Ok(())
        });
    }

    /// Asks the node to propose a charter.
    pub fn reconfigure(&mut self, id: Id, charter: &Charter) -> Result<(), Errno> {
        self.reconfigure_with(id, charter, 0)
    }

    /// The same, with `RECONFIGURE_*` flags.
    pub fn reconfigure_with(&mut self, id: Id, charter: &Charter, flags: u32) -> Result<(), Errno> {
        let (request, nodes) = charter.request();
        let mut request = Reconfigure { second_link: self.second_link(), flags, ..request };
        // A node that is a quorum by itself may commit at once.
        self.checks.charters.proposed(charter);
        let outcome = self.request(id, |it, now| it.reconfigure(now, &mut request, &nodes));
        outcome.inspect_err(|_| self.checks.charters.refused())
    }

    /// Replaces the node's keys, and on success those of its configuration.
    pub fn set_keys(&mut self, id: Id, keys: &[u8]) -> Result<(), Errno> {
        let mut request = SetKeys { key_count: keys.len() as u32, ..SetKeys::new_zeroed() };
        self.request(id, |it, now| it.set_keys(now, &mut request, &expand(keys)))?;
        self.config(id).keys = keys.to_vec();
        Ok(())
    }

    /// Asks the node to cut the charter down to `survivors`.
    pub fn force_quorum(&mut self, id: Id, survivors: &[Id]) -> Result<(), Errno> {
        let request =
            ForceQuorum { survivors: node_set(survivors).0.into(), ..ForceQuorum::new_zeroed() };
        self.request(id, |it, now| it.force_quorum(now, &request))?;
        self.checks.charters.forced(survivors);
        Ok(())
    }

    pub(crate) fn request(
        &mut self,
        id: Id,
        action: impl FnOnce(&mut Membership, Instant) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let true_now = self.now;
        let memory = self.running(id).ok_or(Errno::NotMember)?;
        let now = memory.tick(true_now);
        let outcome = action(&mut memory.membership, now);
        self.flush(id);
        outcome
    }

    /// The core only looks at whether this address is zero.
    fn second_link(&self) -> u64 {
        self.setup.second_link.into()
    }
}

fn expand(keys: &[u8]) -> Vec<Key> {
    keys.iter().map(|&byte| Key { bytes: [byte; uapi::KEY_BYTES] }).collect()
}
