//! Running `hidra-kv` or etcd, with a replica on each node of a site.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::site::{Program, Site};

const CLIENT_PORT: u16 = 23790;
const GATEWAY_PORT: u16 = 23791;
const PEER_PORT: u16 = 23800;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// With these options for the new store, and for each replica.
    Hidra {
        new: &'static str,
        each: &'static str,
    },
    /// `hidra-kv` with its defaults, through etcd's API.
    Gateway,
    Etcd,
}

pub struct Store<'a> {
    site: &'a dyn Site,
    kind: Kind,
    servers: BTreeMap<usize, Box<dyn Program>>,
}

impl<'a> Store<'a> {
    pub fn start(site: &'a dyn Site, kind: Kind) -> Result<Self> {
        let mut store = Self { site, kind, servers: BTreeMap::new() };
        (1..=site.size()).try_for_each(|node| store.serve(node, true))?;
        Ok(store)
    }

    fn serve(&mut self, node: usize, is_new: bool) -> Result<()> {
        let server = match self.kind {
            Kind::Hidra { new, each } => self.serve_hidra(node, (new, each), is_new),
            Kind::Gateway => {
                let listen = format!("--listen {}:{GATEWAY_PORT}", self.site.address(node));
                self.serve_hidra(node, ("", &listen), is_new)
            }
            Kind::Etcd => self.site.spawn(node, &self.etcd_script(node, is_new)),
        };
        self.servers.insert(node, server?);
        Ok(())
    }

    fn serve_hidra(
        &self,
        node: usize,
        (new, each): (&str, &str),
        is_new: bool,
    ) -> Result<Box<dyn Program>> {
        // `--create` would resume the last contender's store, with its style.
        let wipe = if is_new { r#"rm -rf "$HIDRA_DATA_DIR""# } else { "" };
        let create = if is_new && node == 1 { &format!("--create {new}") } else { "" };
        let script = format!("{wipe}\necho $$ >{node}.hidra-kv.pid\nexec hidra-kv serve {create} {each} 2>>{node}.log");
        let mut server = self.site.spawn(node, &script)?;
        server.next_line().with_context(|| format!("hidra-kv did not start on node {node}"))?;
        Ok(server)
    }

    fn etcd_script(&self, node: usize, is_new: bool) -> String {
        let url = |node, port| format!("http://{}:{port}", self.site.address(node));
        let members = (1..=self.site.size()).map(|it| format!("{it}={}", url(it, PEER_PORT)));
        let members = Vec::from_iter(members).join(",");
        let (client, peer) = (url(node, CLIENT_PORT), url(node, PEER_PORT));
        let wipe = if is_new { format!("rm -rf {node}.etcd") } else { String::new() };
        format!(
            "{wipe}
            echo $$ >{node}.etcd.pid
            exec etcd --name {node} --initial-cluster {members} --log-level fatal \
                --listen-client-urls {client} --advertise-client-urls {client} \
                --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} 2>>{node}.log"
        )
    }

    /// The arguments of a probe that calls the server on its own node.
    pub fn client(&self, node: usize, load: &str) -> String {
        match self.kind {
            Kind::Hidra { .. } => format!("kv {load}"),
            Kind::Gateway => format!("etcd {}:{GATEWAY_PORT} {load}", self.site.address(node)),
            Kind::Etcd => format!("etcd {}:{CLIENT_PORT} {load}", self.site.address(node)),
        }
    }

    /// Runs a probe, and returns its one line.
    pub fn ask(&self, node: usize, load: &str) -> Result<String> {
        let script = format!("exec hidra-probe {}", self.client(node, load));
        Ok(self.site.spawn(node, &script)?.next_line()?.text)
    }

    /// Waits until a write goes through on each node.
    pub fn leader(&self) -> Result<usize> {
        let mut leader = None;
        for node in 1..=self.site.size() {
            if self.ask(node, "leads")? == "true" {
                leader = Some(node);
            }
        }
        leader.context("no node has the leader")
    }

    /// A field of each server's status in `/proc`, in MiB.
    pub fn memory(&self, field: &str) -> Result<Vec<f64>> {
        let program = if self.kind == Kind::Etcd { "etcd" } else { "hidra-kv" };
        let of_node = |node| {
            let script = format!(
                "exec awk '/^{field}:/ {{ print $2 }}' /proc/$(cat {node}.{program}.pid)/status"
            );
            Ok(self.site.spawn(node, &script)?.next_line()?.text.parse::<f64>()? / 1024.0)
        };
        (1..=self.site.size()).map(of_node).collect()
    }

    pub fn stop(self) -> Result<()> {
        self.servers.into_values().try_for_each(Program::kill)
    }

    /// Returns the longest gap between the writes of a client on another node, in milliseconds.
    pub fn kill_leader_under_writes(&mut self) -> Result<Vec<f64>> {
        let leader = self.leader()?;
        let node = leader % self.site.size() + 1;
        let mut client =
            self.site.serve(node, &format!("hidra-probe {}", self.client(node, "gap")))?;
        self.servers.remove(&leader).context("it has no server")?.kill()?;
        client.end_input();
        let gap = client.samples()?;
        self.serve(leader, false).map(|()| gap)
    }
}
