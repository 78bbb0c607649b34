//! Reconfiguration steps on three guests. Most are registered by a C program, through the header.

use std::time::Duration;

use anyhow::Result;
use hidra_guest_tests::{Cluster, Event, Fixture, Node, StepProgram, Timing, PATIENCE};
use hidra_lab::{Lab, Signal};

static THREE: Fixture = Fixture(|| Cluster::boot(Lab::builder(), Timing::PATIENT));

/// A deadline that no test reaches, and one that a hung program does.
const HOUR: Duration = Duration::from_secs(3600);
const MOMENT: Duration = Duration::from_millis(200);

/// Runs a scenario that begins with node 3 down, so that its `up` causes a view of all three.
fn before_a_join(scenario: impl FnOnce(&Cluster, [Node; 3]) -> Result<()>) -> Result<()> {
    THREE.run(|cluster| {
        cluster.node(3).down()?;
        cluster.agree(&[1, 2])?;
        scenario(cluster, [1, 2, 3].map(|id| cluster.node(id)))
    })
}

/// All nodes stand at `step` for several heartbeats, and none of `later` is asked to run.
fn assert_held_at(cluster: &Cluster, step: u32, later: &mut [StepProgram]) -> Result<()> {
    for node in cluster.nodes() {
        node.await_status(&format!("step {step}"), |status| status.step == Some(step))?;
    }
    cluster.node(1).await_growth("/sent/lease", 3)?;
    for node in cluster.nodes() {
        let status = node.status()?;
        assert!(status.step == Some(step) && !status.open, "{status:?}");
    }
    for program in later {
        assert!(!program.has_turn()?, "a later step began during step {step}");
    }
    Ok(())
}

/// The node's history blames the process for missing step 3, once and for that reason.
fn assert_missed(node: Node, culprit: u32, reason: &str) -> Result<()> {
    let misses = node.history()?.into_iter().filter_map(|event| match event {
        Event::StepMissed { step, pid, reason, .. } if pid == culprit => Some((step, reason)),
        _ => None,
    });
    assert_eq!(Vec::from_iter(misses), [(3, reason.into())]);
    Ok(())
}

fn assert_left(cluster: &Cluster, leaver: usize, reason: &str) -> Result<()> {
    cluster.agree(&Vec::from_iter((1..=3).filter(|&id| id != leaver)))?;
    assert_eq!(cluster.node(leaver).status()?.down_reason.as_deref(), Some(reason));
    Ok(())
}

#[test]
fn a_c_program_runs_in_each_view_until_it_drops_its_step() -> Result<()> {
    before_a_join(|cluster, [_, two, three]| {
        let mut program = two.register(7, HOUR, "")?;
        three.up()?;
        let view = program.await_turn()?;
        assert!(program.complete(view)?);
        assert_eq!(cluster.agree_on_all()?.view, view);
        assert!(!program.complete(view)?);

        three.down()?;
        let view = program.await_turn()?;
        program.retire()?;
        assert_eq!(cluster.agree(&[1, 2])?.view, view);
        Ok(())
    })
}

#[test]
fn nodes_with_different_steps_go_in_lockstep() -> Result<()> {
    // As (step, node), in the order in which they are completed.
    const PLAN: [(u32, usize); 7] = [(1, 3), (5, 1), (5, 2), (6, 2), (40, 3), (40, 1), (1000, 2)];
    before_a_join(|cluster, [.., three]| {
        let registered = PLAN.iter().map(|&(step, id)| cluster.node(id).register(step, HOUR, ""));
        let mut programs = registered.collect::<Result<Vec<_>>>()?;
        three.up()?;

        let mut views = Vec::new();
        for (index, (step, _)) in PLAN.into_iter().enumerate() {
            let view = programs[index].await_turn()?;
            let first_later = PLAN.partition_point(|&(other, _)| other <= step);
            assert_held_at(cluster, step, &mut programs[first_later..])?;
            assert!(programs[index].complete(view)?);
            views.push(view);
        }
        let view = cluster.agree_on_all()?.view;
        assert_eq!(views, [view; PLAN.len()]);

        for node in cluster.nodes() {
            let done = node.history()?.into_iter().filter_map(|event| match event {
                Event::StepDone { view: of, step, slowest } if of == view => Some((step, slowest)),
                _ => None,
            });
            let expected = [(1, 3), (5, 2), (6, 2), (40, 1), (1000, 2)];
            assert_eq!(Vec::from_iter(done), expected, "on node {}", node.id);
        }
        programs.into_iter().try_for_each(StepProgram::retire)
    })
}

#[test]
fn several_programs_share_a_step_and_all_are_awaited() -> Result<()> {
    before_a_join(|cluster, [_, two, three]| {
        let mut programs = (0..3).map(|_| two.register(9, HOUR, "")).collect::<Result<Vec<_>>>()?;
        three.up()?;
        let views = programs.iter_mut().map(StepProgram::await_turn).collect::<Result<Vec<_>>>()?;
        for (program, &view) in programs.iter_mut().zip(&views) {
            assert_held_at(cluster, 9, &mut [])?;
            assert!(program.complete(view)?);
        }
        assert_eq!(views, [cluster.agree_on_all()?.view; 3]);
        programs.into_iter().try_for_each(StepProgram::retire)
    })
}

#[test]
fn a_change_during_the_steps_starts_them_again() -> Result<()> {
    before_a_join(|cluster, [one, two, three]| {
        let (mut first, mut second) = (one.register(1, HOUR, "")?, two.register(2, HOUR, "")?);
        three.up()?;
        let abandoned = first.await_turn()?;
        assert!(first.complete(abandoned)?);
        assert_eq!(second.await_turn()?, abandoned);

        three.down()?;
        let view = first.await_turn()?;
        assert!(first.complete(view)?);
        assert_eq!(second.await_turn()?, view);
        assert!(!second.complete(abandoned)?);
        assert!(second.complete(view)?);
        assert_eq!(cluster.agree(&[1, 2])?.view, view);
        assert!(!one.history()?.contains(&Event::Open { view: abandoned }));
        first.retire().and(second.retire())
    })
}

#[test]
fn the_cluster_carries_on_past_a_hung_step() -> Result<()> {
    before_a_join(|cluster, [one, two, three]| {
        let (mut hung, mut next) = (two.register(3, MOMENT, "")?, one.register(4, HOUR, "")?);
        three.up()?;
        let view = next.await_turn()?;
        assert!(!hung.complete(view)?);
        assert!(next.complete(view)?);
        assert_eq!(cluster.agree_on_all()?.view, view);
        assert_missed(two, hung.pid(), "deadline")?;
        hung.retire().and(next.retire())
    })
}

#[test]
fn a_hung_vital_step_makes_its_node_leave() -> Result<()> {
    before_a_join(|cluster, [one, _, three]| {
        let hung = one.register(3, MOMENT, "leave-on-miss")?;
        three.up()?;
        assert_left(cluster, 1, "step_missed")?;
        assert_missed(one, hung.pid(), "deadline")?;
        hung.retire()
    })
}

#[test]
fn a_failed_vital_step_makes_its_node_leave() -> Result<()> {
    before_a_join(|cluster, [_, two, three]| {
        let mut program = two.register(3, HOUR, "leave-on-miss")?;
        three.up()?;
        let view = program.await_turn()?;
        assert!(program.fail(view)?);
        assert_left(cluster, 2, "step_missed")?;
        assert_missed(two, program.pid(), "failed")?;
        program.retire()
    })
}

#[test]
fn the_cluster_carries_on_when_an_owner_dies_in_its_step() -> Result<()> {
    before_a_join(|cluster, [_, two, three]| {
        let mut program = two.register(3, HOUR, "")?;
        three.up()?;
        let (view, pid) = (program.await_turn()?, program.pid());
        program.kill()?;
        assert_eq!(cluster.agree_on_all()?.view, view);
        assert_missed(two, pid, "owner_died")
    })
}

#[test]
fn a_vital_owner_takes_its_node_along_only_if_it_dies() -> Result<()> {
    THREE.run(|cluster| {
        let (two, before) = (cluster.node(2), cluster.agree_on_all()?);
        two.register(3, HOUR, "leave-on-death")?.retire()?;
        two.await_growth("/received/lease", 3)?;
        assert_eq!(cluster.agree_on_all()?.view, before.view);

        two.register(3, HOUR, "leave-on-death")?.kill()?;
        assert_left(cluster, 2, "owner_died")
    })
}

#[test]
fn hidractl_step_runs_a_command_with_the_view_in_its_environment() -> Result<()> {
    before_a_join(|cluster, [_, two, three]| {
        let mut runner = two.spawn(
            r#"exec hidractl step 12 --deadline 1h --on-death leave -- sh -c '
                echo "$HIDRA_VIEW $HIDRA_STEP on $HIDRA_NODE: $HIDRA_MEMBERS" \
                    "+[$HIDRA_ARRIVED] -[$HIDRA_LEFT] master $HIDRA_MASTER"' 2>&1"#,
        )?;
        assert!(runner.next_line(PATIENCE)?.text.contains("registered step 12"));

        three.up()?;
        let view = cluster.agree_on_all()?.view;
        assert_eq!(
            runner.next_line(PATIENCE)?.text,
            format!("{view} 12 on 2: 1 2 3 +[3] -[] master 1")
        );
        cluster.node(1).down()?;
        let view = cluster.agree(&[2, 3])?.view;
        assert_eq!(
            runner.next_line(PATIENCE)?.text,
            format!("{view} 12 on 2: 2 3 +[] -[1] master 2")
        );

        // Being told to stop is no death.
        runner.signal(Signal::SIGTERM);
        runner.wait(PATIENCE)?.success()?;
        assert_eq!(cluster.agree(&[2, 3])?.view, view);
        Ok(())
    })
}
