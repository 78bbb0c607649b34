//! An operator's mistakes. Each gets its cause, its remedy and a non-zero exit, and the remedy works.

use anyhow::Result;
use hidra_guest_tests::{Cluster, Fixture, Node, Timing};
use hidra_lab::{mac_address, Lab};

static ONE: Fixture = Fixture(|| Cluster::boot(Lab::builder().nodes(1), Timing::Default));

/// Runs a scenario on three namespace nodes that have formed a view.
fn with_three_nodes(scenario: impl FnOnce(&Cluster) -> Result<()>) -> Result<()> {
    ONE.run(|guest| {
        guest.in_namespaces(3, Timing::PATIENT, |cluster| {
            cluster.all_up()?;
            cluster.agree_on_all()?;
            scenario(cluster)
        })
    })
}

#[test]
fn a_missing_module() -> Result<()> {
    ONE.run(|cluster| {
        let node = cluster.node(1);
        node.sh("rmmod hidra")?;
        for command in ["", "up", "down", "history", "wait", "step 1 -- true"] {
            node.refuses(&format!("hidractl {command}"), &["not loaded", "modprobe hidra"])?;
        }
        node.sh("hidractl check").map(drop)
    })
}

#[test]
fn a_wrong_nic() -> Result<()> {
    ONE.run(|guest| {
        guest.in_namespaces(1, Timing::Default, |cluster| {
            let (node, up) = (cluster.node(1), cluster.node(1).up_command());
            node.refuses(&format!("{up} --interface eth7"), &["eth7", "--interface", "eth0"])?;
            node.refuses(&format!("{up} --interface lo"), &["no Ethernet interface"])?;
            node.sh("ip link add public address 02:00:00:00:99:99 type veth")?;
            node.refuses(
                &format!("{up} --interface public"),
                &["02:00:00:00:99:99", "private NIC"],
            )?;
            node.sh("ip link set eth0 mtu 1400")?;
            node.refuses(&up, &["1400", "ip link set eth0 mtu 1500"])?;
            node.sh("ip link set eth0 mtu 1500")?;
            node.up()?;
            cluster.agree_on_all().map(drop)
        })
    })
}

#[test]
fn a_duplicate_id() -> Result<()> {
    with_three_nodes(|cluster| {
        let (original, clone) = (cluster.node(2), cluster.node(4));
        let before = cluster.agree_on_all()?;
        clone.create()?;
        clone.plug_in(&mac_address(2))?;
        // First with a blank disk, and then with a copy of the original's.
        for source in ["/dev/null".into(), original.state_file()] {
            clone.sh(&format!("rm -f {1}; cat {0} >{1}", source, clone.state_file()))?;
            clone.refuses(&clone.up_command(), &["duplicate id", "its own id"])?;
            assert_eq!(cluster.agree_on_all()?.member(2).incarnation, before.member(2).incarnation);
        }
        Ok(())
    })
}

/// The command that brings a node up with a configuration that `sed` has edited.
fn up_with(cluster: &Cluster, node: Node, edit: &str) -> Result<String> {
    let (config, edited) = (cluster.config_file(), "/etc/hidra/edited.toml");
    node.sh(&format!("sed '{edit}' {config} >{edited}"))?;
    Ok(node.up_command().replace(&config, edited))
}

#[test]
fn a_differing_configuration() -> Result<()> {
    with_three_nodes(|cluster| {
        let node = cluster.node(3);
        let up = up_with(cluster, node, "s/^tie_breaker.*/tie_breaker = 3/")?;
        // The charter in its state file counts, and not the one that it is given.
        node.down()?;
        let warning = node.run(&up)?.stderr;
        assert!(warning.contains("differs from the cluster's charter"), "{warning}");
        assert_eq!(cluster.agree_on_all()?.tie_breaker, 1);

        // A blank node takes the charter of a cluster that has a past.
        let blank = |node: Node| node.sh(&format!("hidractl down; rm {}", node.state_file()));
        blank(node)?;
        let warning = node.run(&up)?.stderr;
        assert!(warning.contains("differs from the cluster's charter"), "{warning}");
        // Its incarnations start again, which `agree` would take for a broken guarantee.
        let status = "hidractl wait --members 3 --timeout 60; hidractl status";
        assert!(node.sh(status)?.contains("tie-breaker 1"));

        // In a new cluster, neither charter can claim to be the right one.
        cluster.nodes().try_for_each(|node| blank(node).map(drop))?;
        cluster.node(1).up()?;
        node.refuses(&up, &["configuration of node", "differs", "copy one file"])?;
        assert!(cluster.node(1).counter("/rejected_config")? > 0);

        node.down()?;
        node.up()?;
        cluster.node(2).up()?;
        node.sh(status).map(drop)
    })
}

#[test]
fn a_wrong_key_or_name() -> Result<()> {
    with_three_nodes(|cluster| {
        let node = cluster.node(3);
        node.down()?;
        let before = cluster.agree(&[1, 2])?;
        node.sh("hidractl keygen /etc/hidra/other.key")?;
        for (edit, counter, advice) in [
            (r#"s/^key_file.*/key_file = "other.key"/"#, "/rejected_key", "the same key file"),
            ("s/^key_file.*/insecure = true/", "/rejected_key", "only one end has keys"),
            (r#"s/^name.*/name = "other"/"#, "/rejected_cluster", "another name"),
        ] {
            let up = up_with(cluster, node, edit)?.replace(".state", ".blank");
            let _up = node.spawn(&format!("rm -f /var/lib/hidra/*.blank; exec {up}"))?;
            cluster.node(1).await_growth(counter, 10)?;
            node.refuses("hidractl wait --timeout 0.1", &["no quorum", advice])?;
            node.down()?;
        }
        cluster.expect_no_view_change(&before)
    })
}

#[test]
fn no_permission() -> Result<()> {
    ONE.run(|cluster| {
        let node = cluster.node(1);
        let refuses = |command: &str| {
            let script =
                format!("setpriv --reuid carol --regid carol --init-groups hidractl {command}");
            node.refuses(&script, &["no permission", "run as root"])
        };
        refuses("down")?;
        refuses("step 1 -- true")?;
        node.down()?;
        refuses("up")
    })
}

#[test]
fn a_damaged_state_file() -> Result<()> {
    with_three_nodes(|cluster| {
        let (node, before) = (cluster.node(3), cluster.agree_on_all()?);
        let state = node.state_file();
        node.down()?;
        cluster.agree(&[1, 2])?;
        node.sh(&format!("cp {state} /tmp/intact"))?;
        for damage in
            ["tr '\\000' '\\001' </tmp/intact", "head -c 7 /tmp/intact", "cat /etc/passwd"]
        {
            let digest = node.sh(&format!("{damage} >{state}; md5sum {state}"))?;
            node.refuses(&node.up_command(), &[&state, "damaged", "move it aside"])?;
            assert_eq!(
                node.sh(&format!("md5sum {state}"))?,
                digest,
                "the evidence was overwritten"
            );
        }

        node.sh(&format!("cp {} {state}", cluster.node(1).state_file()))?;
        node.refuses(&node.up_command(), &["belongs to another node"])?;

        node.sh(&format!("mv {state} {state}.aside"))?;
        node.up()?;
        assert!(cluster.agree_on_all()?.member(3).joined > before.view);
        Ok(())
    })
}
