//! The module while its allocations and copies fail. Only the debug kernel can do that, so only
//! `make test-debug` runs these.

use anyhow::Result;
use hidra_guest_tests::{Cluster, Fixture, Node, Timing, PATIENCE};
use hidra_lab::{slowdown, Lab};

static ONE: Fixture = Fixture(|| Cluster::boot(Lab::builder().nodes(1).cpus(2), Timing::PATIENT));

const INJECTORS: [&str; 3] = ["failslab", "fail_page_alloc", "fail_usercopy"];
/// More failures than any test sees. The kernel counts down from it.
const BUDGET: u64 = 1_000_000;

/// Has each injector fail so many in a hundred of what marked threads ask for in modules' code.
fn inject(node: Node, percentages: [u32; 3]) -> Result<()> {
    let mut script = "modprobe veth
        set -- $(grep ' _etext$' /proc/kallsyms)
        grep -q debugfs /proc/mounts || mount -t debugfs debugfs /sys/kernel/debug
        cd /sys/kernel/debug
        echo 0 | tee failslab/ignore-gfp-wait fail_page_alloc/ignore-gfp-* fail_page_alloc/min-order"
        .to_owned();
    for (injector, percentage) in INJECTORS.iter().zip(percentages) {
        // Modules are loaded somewhere past the end of the kernel's code, and each time elsewhere.
        script += &format!(
            "
            cd /sys/kernel/debug/{injector}
            echo 0x$1 >require-start; echo $((0x$1 + (1 << 40))) >require-end
            echo 0 >verbose; echo 1 >task-filter; echo {BUDGET} >times
            echo {percentage} >probability"
        );
    }
    node.sh(&script).map(drop)
}

/// Ends the failures, and checks that each of `injectors` has caused some.
fn stop_injecting(node: Node, injectors: &[&str]) -> Result<()> {
    node.sh("echo 0 | tee /sys/kernel/debug/fail*/probability")?;
    for injector in injectors {
        let left: u64 =
            node.sh(&format!("cat /sys/kernel/debug/{injector}/times"))?.trim().parse()?;
        println!("{injector}: {} failures", BUDGET - left);
        assert!(left < BUDGET, "{injector} never struck");
    }
    Ok(())
}

fn run_under(percentages: [u32; 3], program: &str, arguments: &str) -> Result<()> {
    ONE.run(|cluster| {
        let node = cluster.node(1);
        node.install(program)?;
        inject(node, percentages)?;
        let process = node.spawn(&format!("exec {program} {arguments}"))?;
        print!("{}", process.wait(5 * PATIENCE)?.success()?);
        stop_injecting(node, &INJECTORS)
    })
}

#[test]
fn every_call_survives_a_failure_at_every_point() -> Result<()> {
    run_under([0; 3], "failing_calls", &slowdown().to_string())
}

#[test]
fn bad_requests_race_while_allocations_and_copies_fail() -> Result<()> {
    run_under([5, 20, 2], "bad_requests", &format!("2 1000 {} marked", slowdown()))
}

#[test]
fn streams_arrive_whole_while_allocations_fail() -> Result<()> {
    const SIZES: &str = "--sizes 0..256KiB";
    ONE.run(|guest| {
        guest.in_namespaces(2, Timing::PATIENT, |pair| {
            pair.all_up()?;
            pair.agree_on_all()?;
            // A page fault in its buffer allocates too, and the copy fails with that.
            let mut receiver = pair.node(1).receive(&format!("{SIZES} --retry-faults"))?;
            // The module's threads, and the receiver, which does their work while it waits.
            guest.node(1).sh("for name in $(grep -l ^hidra /proc/[0-9]*/task/*/comm); do
                    echo 1 >${name%comm}make-it-fail
                done")?;
            inject(guest.node(1), [10, 10, 0])?;
            let sent = pair.node(2).send(&[1, 1], &format!("{SIZES} --count 100"))?.finish()?;
            assert_eq!(receiver.await_whole(&sent)?, 2);
            stop_injecting(guest.node(1), &["failslab"])?;
            receiver.finish()?;
            pair.audit()
        })
    })
}
