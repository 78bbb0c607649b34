//! One reconfiguration, from the commit of its view to its opening: who held up which step.

use std::time::Duration;

use hidra::{Event, EventKind, NodeId, NodeSet};
use serde::Serialize;

use crate::describe;
use crate::output::{millis, table};

const COLUMNS: usize = 56;
const WAITING: char = '.';

#[derive(Serialize)]
pub struct Timeline {
    pub view: u32,
    members: NodeSet,
    pub steps: Vec<Step>,
    /// None unless the view has opened.
    pub open_after_ns: Option<u64>,
    #[serde(skip)]
    commit: EventKind,
}

#[derive(Serialize)]
pub struct Step {
    pub step: u32,
    pub took_ns: u64,
    slowest: NodeId,
}

impl Timeline {
    /// That of view `wanted`, or else of the latest.
    pub fn of(events: &[Event], wanted: Option<u32>) -> Option<Self> {
        let (place, mut timeline) =
            events.iter().enumerate().rev().find_map(|(place, event)| {
                let commit @ EventKind::View { view, members, .. } = event.kind else {
                    return None;
                };
                let timeline =
                    Self { view, members, steps: Vec::new(), open_after_ns: None, commit };
                wanted.is_none_or(|it| it == view).then_some((place, timeline))
            })?;
        // An earlier cluster on this node may have had a view with the same number.
        for event in &events[place..] {
            match event.kind {
                EventKind::StepDone { view, step, took, slowest } if view == timeline.view => {
                    timeline.steps.push(Step { step, took_ns: took.as_nanos() as u64, slowest });
                }
                EventKind::Open { view, took } if view == timeline.view => {
                    timeline.open_after_ns = Some(took.as_nanos() as u64);
                }
                _ => {}
            }
        }
        Some(timeline)
    }

    /// A lane for each node, in which a step's letter shows that the others waited for that node.
    pub fn draw(&self) -> String {
        let outcome = self.open_after_ns.map(|it| format!("open after {}", time(it)));
        let outcome = outcome.as_deref().unwrap_or("it has not opened");
        let headline = format!("{}; {outcome}", describe::happening(self.commit));
        if self.steps.is_empty() {
            return format!("{headline}\nNo step has been done.");
        }
        let lanes = self.members.iter().map(|node| self.lane(node));
        let legend = self.lettered().map(|(letter, it)| {
            [letter.into(), it.step.to_string(), time(it.took_ns), it.slowest.to_string()]
        });
        let lanes = table(["NODE", "TIME", "HELD UP"], lanes);
        format!("{headline}\n\n{lanes}\n\n{}", table(["", "STEP", "TOOK", "SLOWEST"], legend))
    }

    fn lettered(&self) -> impl Iterator<Item = (char, &Step)> {
        ('A'..='Z').cycle().zip(&self.steps)
    }

    fn lane(&self, node: NodeId) -> [String; 3] {
        let total_ns = self.steps.iter().map(|it| it.took_ns).sum::<u64>().max(1);
        let (mut lane, mut elapsed_ns, mut held_ns) = (Vec::new(), 0, 0);
        for (letter, step) in self.lettered() {
            elapsed_ns += step.took_ns;
            let end = (COLUMNS as f64 * elapsed_ns as f64 / total_ns as f64).round() as usize;
            lane.resize(end, if step.slowest == node { letter } else { WAITING });
            held_ns += if step.slowest == node { step.took_ns } else { 0 };
        }
        [node.to_string(), String::from_iter(lane), time(held_ns)]
    }
}

fn time(nanoseconds: u64) -> String {
    millis(Duration::from_nanos(nanoseconds))
}

#[cfg(test)]
mod tests {
    use hidra_uapi as uapi;
    use zerocopy::FromZeros;

    use super::*;

    fn events() -> [Event; 7] {
        let event = |kind, view, step, node, millis: u64| {
            let (members, reason, took_ns) =
                (0b101.into(), uapi::CAUSE_SILENCE, millis * 1_000_000);
            let zero = FromZeros::new_zeroed();
            Event::from(&uapi::Event { kind, view, step, node, took_ns, members, reason, ..zero })
        };
        [
            event(uapi::EVENT_VIEW, 7, 0, 1, 0),
            event(uapi::EVENT_STEP_DONE, 7, 99, 1, 10),
            event(uapi::EVENT_VIEW, 7, 0, 2, 0),
            event(uapi::EVENT_STEP_DONE, 7, 10, 1, 10),
            event(uapi::EVENT_STEP_DONE, 7, 20, 3, 130),
            event(uapi::EVENT_OPEN, 7, 0, 0, 141),
            event(uapi::EVENT_VIEW, 9, 0, 4, 0),
        ]
    }

    #[test]
    fn the_slow_node_stands_out() {
        let expected = "\
view 7: node 2 fell silent; members 1 3; open after 141.0 ms

NODE  TIME                                                      HELD UP
1     AAAA....................................................  10.0 ms
3     ....BBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBBB  130.0 ms

   STEP  TOOK      SLOWEST
A  10    10.0 ms   1
B  20    130.0 ms  3";
        assert_eq!(Timeline::of(&events(), Some(7)).unwrap().draw(), expected);
    }

    #[test]
    fn the_latest_view_is_the_default_and_a_forgotten_one_has_none() {
        let latest = Timeline::of(&events(), None).unwrap().draw();
        assert!(latest.starts_with("view 9") && latest.contains("has not opened"), "{latest}");
        assert!(Timeline::of(&events(), Some(8)).is_none());
    }
}
