//! Who may connect.

use anyhow::Result;
use hidra_guest_tests::api::{install_debians, Authority, Store, PKI};
use hidra_guest_tests::manual::commands;

use super::THREE;

#[test]
fn beyond_loopback_only_clients_with_a_certificate_get_in() -> Result<()> {
    let [serve, check] = commands("docs/etcd.md", "Serve the network");
    THREE.run(|cluster| {
        let (lab, node) = (cluster.lab(), cluster.node(2));
        install_debians(lab, 2, "etcdctl")?;
        let (authority, other) = (Authority::create(lab, "ca")?, Authority::create(lab, "other")?);
        ["server", "client"].iter().try_for_each(|name| authority.issue(lab, name))?;
        other.issue(lab, "stranger")?;

        let server = format!("--cert-file {PKI}/server.crt --key-file {PKI}/server.key");
        for (flags, reason) in [
            ("--listen 10.0.0.2:2379".into(), "--insecure"),
            (format!("--listen [::]:2379 {server}"), "--trusted-ca-file"),
            ("--listen 0.0.0.0:2379 --insecure".into(), "--advertise-client-urls"),
            ("--listen 2379".into(), "an address and a port"),
            ("--listen https://127.0.0.1:2379".into(), "--cert-file"),
            (format!("--listen 127.0.0.1:2379 {server} --trusted-ca-file {PKI}/server.key"), "has no certificate"),
            (format!("--listen 127.0.0.1:2379 --cert-file {PKI}/server.crt --key-file {PKI}/client.key"), "cannot use"),
            (format!("--listen 127.0.0.1:2379 --cert-file /dev/zero --key-file {PKI}/server.key"), "has no certificate"),
        ] {
            node.refuses(&format!("hidra-kv serve --create {flags}"), &[reason])?;
        }

        // As an editor on Windows would save it.
        node.sh(&format!(r"cd {PKI}; (printf '\357\273\277'; sed 's/$/\r/' server.crt) >saved; mv saved server.crt"))?;
        let _store = Store::create(cluster, &serve.replace("10.0.0.1", "10.0.0.NODE"))?;
        assert_eq!(node.sh(&format!("{check} --dial-timeout 60s --command-timeout 60s 2>&1"))?.matches("is healthy").count(), 3);
        let put = |flags: &str| node.run(&format!("cd {PKI}; exec etcdctl --dial-timeout 2s --command-timeout 3s put a b {flags}"));
        for flags in [
            "--endpoints http://10.0.0.2:2379",
            "--endpoints https://10.0.0.2:2379 --cacert ca.crt",
            "--endpoints https://10.0.0.2:2379 --cacert ca.crt --cert stranger.crt --key stranger.key",
        ] {
            assert_ne!(put(flags)?.status, 0, "{flags}");
        }
        assert_eq!(node.sh("hidra-kv list")?, "");

        // A pipe can be read only once. The empty store serves as its own source.
        let import = "hidra-kv import https://10.0.0.2:2379 --cacert ca.crt --cert client.crt";
        let report = node.sh(&format!("cd {PKI}; cat client.key | {import} --key /proc/self/fd/0"))?;
        assert!(report.starts_with("imported 0 keys"), "{report}");

        // A renewed certificate is taken up without a restart.
        other.issue(lab, "server")?;
        node.sh(&format!("{} --dial-timeout 60s --command-timeout 60s", check.replace("ca.crt", "other.crt"))).map(drop)
    })
}

#[test]
fn nothing_listens_unless_it_is_asked_to() -> Result<()> {
    THREE.run(|cluster| {
        let _store = Store::create(cluster, "hidra-kv serve")?;
        assert_eq!(
            cluster
                .node(1)
                .sh("cat /proc/net/tcp /proc/net/tcp6 | grep -vc local_address || true")?,
            "0\n"
        );
        Ok(())
    })
}
