//! A floating address in front of nginx, under HIDRA, keepalived and Pacemaker, for a client outside.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hidra_guest_tests::corosync;
use hidra_guest_tests::manual::blocks;
use hidra_guest_tests::services::{self, Managers, OUTSIDER};
use hidra_guest_tests::{Cluster, Timing};
use hidra_lab::{until_within, Process};

use crate::guests::Guests;
use crate::row::{Platform, Row, Series, Target};
use crate::site::{NODES, PATIENCE};

const FAULTS: usize = 11;
const ADDRESS: &str = "192.0.2.10";
/// Longer than any of them takes to notice a partition, or to settle after one.
const SETTLING: Duration = Duration::from_secs(15);
const NGINX: &str = r#"hostname >/var/www/html/index.html; echo 'access_log off;' >/etc/nginx/conf.d/quiet.conf; pidof nginx || nginx"#;
const PACEMAKER: &str = r#"until crm_attribute -n stonith-enabled -v false; do sleep 1; done
    cibadmin --create --scope resources --xml-text '<primitive id="web" class="ocf" provider="heartbeat" type="IPaddr2">
        <instance_attributes id="a"><nvpair id="b" name="ip" value="192.0.2.10"/></instance_attributes>
        <operations><op id="c" name="monitor" interval="10s"/></operations></primitive>'"#;

#[derive(Clone, Copy)]
enum Contender {
    Hidra,
    /// With these settings beyond the required ones.
    Keepalived(&'static str),
    Pacemaker,
}

struct Figures {
    failovers: Series,
    moves: Option<Series>,
    /// How many nodes have the address in a partition.
    holders: Series,
}

struct Site<'a> {
    cluster: &'a Cluster,
    managers: Managers<'a>,
    client: Process,
}

pub fn compare(_: &str) -> Result<Vec<Row>> {
    let hidra = measure("HIDRA", Contender::Hidra)?;
    let keepalived = measure("keepalived", Contender::Keepalived(""))?;
    let quickest =
        measure("keepalived, every 10 ms", Contender::Keepalived("version 3\nadvert_int 0.01"))?;
    let pacemaker = measure("Pacemaker", Contender::Pacemaker)?;
    let row = |name, unit, series: &Series| Row::new(name, unit, Platform::Native, series.clone());
    let moves = hidra.moves.zip(pacemaker.moves).context("both can move")?;
    Ok(vec![
        row("service-failover", "ms", &hidra.failovers)
            .against(vec![keepalived.failovers], Target::AtMost(1.0 / 6.0))
            .showing(vec![quickest.failovers]),
        row("service-failover-pacemaker", "ms", &hidra.failovers)
            .against(vec![pacemaker.failovers], Target::AtMost(1.0 / 15.0)),
        row("service-move", "ms", &moves.0).against(vec![moves.1], Target::AtMost(1.0 / 5.0)),
        row("service-partition", "holders", &hidra.holders).showing(vec![
            keepalived.holders,
            quickest.holders,
            pacemaker.holders,
        ]),
    ])
}

fn measure(label: &str, contender: Contender) -> Result<Figures> {
    let cluster = Cluster::boot(Guests::natively(services::debian_lab())?, Timing::Default)?;
    let managers = Managers::new(&cluster, NGINX)?;
    let client = managers.spawn(OUTSIDER, &format!("exec hidra-probe web {ADDRESS}:80"))?;
    let mut site = Site { cluster: &cluster, managers, client };
    let _daemons = site.start(contender)?;
    let (mut failovers, mut moves) = (Vec::new(), Vec::new());
    for turn in 0..FAULTS {
        let holder = site.await_calm(contender, turn)?;
        let (rest, cut) =
            (Vec::from_iter((1..=OUTSIDER).filter(|&it| it != holder)), Instant::now());
        cluster.partition(&[&[holder], &rest])?;
        failovers.push((site.await_answer(cut, holder)?.0 - cut).as_secs_f64() * 1e3);
        // Without fencing, Pacemaker's old holder must first stop by itself.
        until_within(PATIENCE, "the old holder", || {
            Ok(!matches!(contender, Contender::Pacemaker) || site.holders()?.len() == 1)
        })?;
        cluster.lab().heal()?;
    }
    for turn in 0..FAULTS {
        let command = match contender {
            Contender::Hidra => "hidractl service move web ",
            Contender::Pacemaker => "crm_resource --move --resource web --node node",
            Contender::Keepalived(_) => break,
        };
        let (holder, began) = (site.await_calm(contender, turn)?, Instant::now());
        let target = holder % NODES.len() + 1;
        let _command =
            site.managers.spawn(target % NODES.len() + 1, &format!("exec {command}{target}"))?;
        moves.push(site.await_answer(began, holder)?.1);
    }
    // The nodes lose each other, and the client still reaches them all.
    let holder = site.await_calm(contender, 0)?;
    cluster.partition(&[
        &[holder, OUTSIDER],
        &Vec::from_iter((1..=OUTSIDER).filter(|&it| it != holder)),
    ])?;
    sleep(SETTLING);
    Ok(Figures {
        failovers: Series::new(label, failovers),
        moves: (!moves.is_empty()).then(|| Series::new(label, moves)),
        holders: Series::new(label, vec![site.holders()?.len() as f64]),
    })
}

impl Site<'_> {
    fn start(&mut self, contender: Contender) -> Result<Vec<Process>> {
        let script = match contender {
            Contender::Hidra => {
                let recipe = &blocks("docs/services.md", "A web server's address", "toml")[0];
                self.managers.put("services/web.toml", recipe)?;
                return self.managers.restore().map(|()| Vec::new());
            }
            Contender::Keepalived(settings) => format!(
                "echo 'vrrp_instance web {{\ninterface eth1\nvirtual_router_id 1\n{settings}\nvirtual_ipaddress {{\n{ADDRESS}/24\n}}\n}}' >/etc/keepalived/keepalived.conf
                exec keepalived --dont-fork"
            ),
            Contender::Pacemaker => format!(
                "echo '{}' >/etc/corosync/corosync.conf
                mkdir -p /dev/shm /run/resource-agents; mount -t tmpfs none /dev/shm
                corosync; exec pacemakerd",
                corosync::configuration("", "")
            ),
        };
        let mut daemons = Vec::new();
        for node in self.cluster.nodes() {
            node.sh(&format!(
                "hidractl down; {}; ip address add 10.0.0.{}/24 dev eth0",
                services::public_script(node.id),
                node.id
            ))?;
            daemons.push(
                self.managers
                    .spawn(node.id, &format!("exec >/tmp/peer.log 2>&1; {NGINX}\n{script}"))?,
            );
        }
        if let Contender::Pacemaker = contender {
            self.managers.sh(1, PACEMAKER)?;
        }
        Ok(daemons)
    }

    fn holders(&self) -> Result<Vec<usize>> {
        let has_it = |&node: &usize| {
            self.cluster.node(node).sh(&format!("ip address | grep {ADDRESS}/")).is_ok()
        };
        Ok(NODES.into_iter().filter(has_it).collect())
    }

    /// Returns the holder. The faults fall at all phases of a heartbeat and of an advertisement.
    fn await_calm(&mut self, contender: Contender, turn: usize) -> Result<usize> {
        let is_idle = "crm_mon -1 | grep 'Online: . node1 node2 node3 '; crm_resource --wait";
        loop {
            match contender {
                Contender::Hidra => self.managers.restore()?,
                Contender::Keepalived(_) => {}
                Contender::Pacemaker => until_within(PATIENCE, "Pacemaker", || {
                    Ok(self.managers.sh(1, is_idle).is_ok())
                })?,
            }
            until_within(PATIENCE, "one holder", || Ok(self.holders()?.len() == 1))?;
            let before = self.holders()?;
            // A neighbour may have followed the loser of a conflict.
            self.managers.sh(OUTSIDER, "ip neigh flush dev eth1")?;
            sleep(Duration::from_millis(2_000 + (turn * 1_000 / FAULTS) as u64));
            if before.len() == 1 && self.holders()? == before {
                return Ok(before[0]);
            }
        }
    }

    /// When another node first answered after `since`, and for how many milliseconds none had.
    fn await_answer(&mut self, since: Instant, old: usize) -> Result<(Instant, f64)> {
        loop {
            let line = self.client.next_line(PATIENCE)?;
            let (name, gap) = line.text.split_once(' ').context("the client says two words")?;
            if line.arrived > since && name != format!("node{old}") {
                return Ok((line.arrived, gap.parse()?));
            }
        }
    }
}
