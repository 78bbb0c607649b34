//! Restarts, alarms, an operator's choices, and files that are bad or differ.

use anyhow::Result;
use hidra_guest_tests::services::Managers;
use hidra_lab::until;
use hidra_services_core::State;

use super::{other, script, THREE};

const SLEEP: &str = "exec sleep 600";

#[test]
fn a_service_that_exits_is_restarted_then_moved_and_then_raises_every_alarm() -> Result<()> {
    THREE.run(|cluster| {
        let service = script("restarts = 1", "[ -e /tmp/broken ] || exec sleep 600; exit 7");
        Managers::start(cluster, &[("job", &service)])?.run(|managers| {
            for id in 1..=3 {
                managers.sh(id, &format!("hidractl service move job {id}"))?;
                let (_, token) = managers.await_run(id, "job", 0)?;
                until("the command", || {
                    Ok(cluster.node(id).run("kill $(pidof sleep)")?.status == 0)
                })?;
                let job = managers.await_service(id, "job", |it| {
                    it.restarts == 1 && it.state == State::Running
                })?;
                assert_eq!(job.token, Some(token));
            }
            (1..=3).try_for_each(|id| {
                managers.sh(id, "touch broken; kill $(pidof sleep) || true").map(drop)
            })?;
            managers.await_service(1, "job", |it| it.failures.len() == 3)?;
            for (command, phrase) in [
                ("doctor", "job is down: it has failed on nodes 1 2 3"),
                ("top --count 1", "job has failed on node 2: the command sh ended with status 7"),
                ("metrics", "hidra_service_healthy{service=\"job\"} 0"),
                ("history", "service job has failed on node 3"),
            ] {
                until(phrase, || {
                    Ok(cluster.node(1).run(&format!("hidractl {command}"))?.stdout.contains(phrase))
                })?;
            }
            managers.sh(2, "rm broken")?;
            managers
                .await_service(1, "job", |it| it.node == Some(2) && it.state == State::Running)
                .map(drop)
        })
    })
}

#[test]
fn choices_outlast_a_power_cut_and_only_an_administrator_makes_them() -> Result<()> {
    THREE.run(|cluster| {
        let services = ["moved", "stopped", "left", "other"].map(|name| (name, script("nodes = [1, 3, 2]", SLEEP)));
        Managers::start(cluster, &services.each_ref().map(|it| (it.0, &*it.1)))?.run(|managers| {
            services.iter().try_for_each(|it| managers.await_run(1, it.0, 0).map(drop))?;
            let as_alice = "/usr/bin/setpriv --reuid alice --regid alice --init-groups hidractl";
            let node = cluster.node(2);
            assert!(node.sh(&format!("{as_alice} service"))?.contains("running"));
            node.refuses(&format!("{as_alice} service stop moved"), &["administrator"])?;
            node.refuses(&format!("{as_alice} drain 1"), &["administrator"])?;
            managers.kill(2)?;
            node.sh(r#"sed -i '1i port_group = "hidra"' /etc/hidra/hidra.toml; hidractl down"#)?;
            cluster.restore()?;
            node.refuses(&format!("{as_alice} elect admin:service:moved -- true"), &["administrators"])?;
            managers.restore()?;
            node.refuses("hidractl service move moved 9", &["no node 9"])?;
            node.refuses("hidractl service stop absent", &["no service"])?;

            node.sh("hidractl service move moved 2; hidractl service stop stopped; hidractl drain 1; hidractl service unmanage left")?;
            assert_eq!(cluster.node(1).run("pidof sleep")?.stdout, "");
            (1..=3).try_for_each(|id| cluster.lab().kill(id))?;
            managers.restore()?;
            // It takes the best node that is not drained and has its manager by then.
            let other = managers.await_run(1, "other", 0)?;
            assert!(other.0 != 1 && managers.await_run(1, "moved", 0)?.0 == 2);
            managers.await_service(3, "stopped", |it| it.state == State::Stopped)?;
            managers.await_service(3, "left", |it| (it.state, it.node) == (State::Unmanaged, None))?;
            node.sh("hidractl drain 1 --undo; hidractl service start stopped")?;
            assert_eq!((managers.await_run(1, "stopped", 0)?.0, managers.await_run(1, "other", 0)?), (1, other));
            Ok(())
        })
    })
}

#[test]
fn services_keep_with_and_apart_from_each_other_fail_back_and_leave_in_order() -> Result<()> {
    THREE.run(|cluster| {
        let logged = r#"trap "sleep 0.2; echo -$HIDRA_SERVICE >>/tmp/order; exit" TERM; echo +$HIDRA_SERVICE >>/tmp/order; while :; do sleep 1 & wait; done"#;
        let base = script("nodes = [1, 2]\nfailback = true", logged) + "check = { command = ['grep', '-q', 'base', '/tmp/order'] }";
        let app = script("with = 'base'", logged) + "check = { command = ['grep', '-q', 'app', '/tmp/order'] }";
        let rival = script("nodes = [2, 3]\napart = ['app']", SLEEP);
        Managers::start(cluster, &[("base", &base), ("app", &app)])?.run(|managers| {
            let (_, token) = managers.await_run(3, "app", 0)?;
            managers.await_service(3, "app", |it| (it.state, it.node) == (State::Running, Some(1)))?;
            cluster.node(1).down()?;
            assert_eq!(cluster.node(1).sh("echo $(tail -n 4 order)")?, "+base +app -app -base\n");
            let (node, token) = managers.await_run(3, "app", token)?;
            managers.put("services/rival.toml", &rival)?;
            managers.sh(3, "hidractl service reload")?;
            assert_eq!((node, managers.await_run(3, "rival", 0)?.0), (2, 3));
            managers.restore()?;
            assert_eq!(managers.await_run(3, "app", token)?.0, 1);
            let node = cluster.node(3);
            node.refuses("hidractl service move app 2", &["app is with base"])?;
            node.sh("hidractl service unmanage base")?;
            node.refuses("hidractl drain 1", &["base is unmanaged"])?;
            node.sh("hidractl service stop base")?;
            managers.await_service(3, "app", |it| it.state == State::Stopped)?;
            node.refuses("hidractl service start app", &["start that first"])
        })
    })
}

#[test]
fn a_service_that_never_passes_its_check_says_why_and_moves_without_a_restart() -> Result<()> {
    THREE.run(|cluster| {
        let service = script("nodes = [1, 2]", "echo >>/tmp/starts; exec sleep 600")
            + "start_timeout = '3s'\ncheck = { command = ['sh', '-c', '[ $HIDRA_NODE = 2 ]'] }";
        Managers::start(cluster, &[("job", &service)])?.run(|managers| {
            managers
                .await_service(1, "job", |it| it.node == Some(2) && it.state == State::Running)?;
            cluster.node(1).sh(": >starts")?;
            let _move = managers.spawn(1, "exec hidractl service move job 1")?;
            managers.await_service(1, "job", |it| {
                it.error.as_ref().is_some_and(|it| it.contains("has not passed its check yet"))
            })?;
            managers
                .await_service(1, "job", |it| it.node == Some(2) && it.failures.contains_key(&1))?;
            assert_eq!(cluster.node(1).sh("cat starts")?, "\n");
            Ok(())
        })
    })
}

#[test]
fn a_bad_file_changes_nothing_and_only_new_resources_restart_a_service() -> Result<()> {
    THREE.run(|cluster| {
        let good = script("", SLEEP);
        Managers::start(cluster, &[("job", &good)])?.run(|managers| {
            let run @ (holder, token) = managers.await_run(1, "job", 0)?;
            let (node, path) = (cluster.node(holder), "/etc/hidra/services/job.toml");
            node.sh(&format!("echo 'user = 5' >>{path}"))?;
            node.refuses("hidractl service reload", &["nothing was changed", "job.toml, line 4"])?;
            cluster.node(other(holder)).refuses("hidractl service reload", &["some nodes have refused"])?;
            managers.kill(holder)?;
            managers.restore()?;
            managers.await_status(other(holder), "the error", |it| it.file_errors.len() == 1)?;
            assert_eq!(managers.await_run(holder, "job", 0)?, run);

            managers.put("services/job.toml", &format!("# A remark is no difference.\n{good}"))?;
            node.sh(&format!("echo \"check = {{ command = ['touch', '/tmp/checked'] }}\" >>{path}; hidractl service reload"))?;
            until("the new check", || Ok(node.run("ls checked")?.status == 0))?;
            assert!(node.run("hidractl doctor")?.stdout.contains("is not the one that counts"));
            assert_eq!(managers.await_run(holder, "job", 0)?, run);

            managers.put("services/job.toml", &(script("", "id -u >/tmp/id; exec sleep 600") + "user = 'bob'"))?;
            node.sh("hidractl service reload")?;
            let node = cluster.node(managers.await_run(holder, "job", token)?.0);
            until("bob's command", || Ok(node.run("[ $(cat id) = $(id -u bob) ]")?.status == 0))?;
            (1..=3).try_for_each(|id| managers.sh(id, &format!("rm {path}")).map(drop))?;
            node.sh("hidractl service reload")?;
            managers.await_status(node.id, "no service", |it| it.services.is_empty())?;
            assert_eq!(node.run("pidof sleep")?.stdout, "");
            Ok(())
        })
    })
}
