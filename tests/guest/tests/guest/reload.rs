//! Loading and unloading the module over and over, with the kernel's heap checks on.

use anyhow::Result;
use hidra_guest_tests::{eventually, Cluster, Fixture, Node, Timing, PATIENCE};
use hidra_lab::{repetitions, Lab};

static THREE: Fixture = Fixture(|| Cluster::boot(Lab::builder().slub_debug(), Timing::Default));

/// How many threads, devices and packet sockets the module has.
fn traces(node: Node) -> Result<Vec<u32>> {
    let counts = node.sh("cat /proc/[0-9]*/comm | grep hidra | wc -l
        grep hidra /proc/misc | wc -l
        tail -n +2 /proc/net/packet | wc -l")?;
    Ok(counts.lines().map(str::parse).collect::<Result<_, _>>()?)
}

#[test]
fn loads_and_unloads_under_traffic() -> Result<()> {
    let count = repetitions(25, 100);
    THREE.run(|cluster| {
        let (talker, subject) = (cluster.node(2), cluster.node(3));
        let before = cluster.agree_on_all()?;
        talker.install("noise")?;
        let _noise = talker.spawn("exec noise 1800")?;
        subject.await_growth("/rejected_malformed", 10)?;
        assert!(!traces(subject)?.contains(&0));
        subject.sh("rmmod hidra")?;

        let mut cycles = subject.spawn(&format!(
            "for cycle in $(seq {count}); do
                insmod /lib/modules/hidra.ko
                hidractl up >/dev/null
                hidractl wait --members 3 --timeout 60
                rmmod hidra
                echo $cycle
            done"
        ))?;
        for cycle in 1..=count {
            assert_eq!(cycles.next_line(PATIENCE)?.text, cycle.to_string());
        }
        cycles.wait(PATIENCE)?.success()?;

        eventually("the module to leave no trace", || {
            Ok((traces(subject)? == [0; 3]).then_some(()))
        })?;
        let after = cluster.restore()?;
        assert_eq!(after.member(3).incarnation, before.member(3).incarnation + count + 1);
        assert_eq!(after.member(1).incarnation, before.member(1).incarnation);
        subject.await_growth("/rejected_malformed", 10)
    })
}
