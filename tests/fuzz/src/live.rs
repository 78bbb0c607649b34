//! The two targets that run a cluster. An input is a script of things that happen to it.

use fastrand::Rng;
use hidra_core::uapi::Counters;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::cluster::{Cluster, Frame};
use crate::forger::{self, Kind};
use crate::input::Input;
use crate::setup::UpRequest;
use crate::{operator, programs, Outcomes};

/// The choices of those who make requests.
pub struct Script<'a> {
    pub input: Input<'a>,
    distorts_requests: bool,
}

impl Script<'_> {
    /// Lets the input distort a valid request, or an array that belongs to one.
    pub fn distort<T: FromBytes + IntoBytes + ?Sized>(&mut self, request: &mut T) {
        if self.distorts_requests && self.input.flag() {
            self.input.distort(request);
        }
    }

    pub fn distorted<T: FromBytes + IntoBytes>(&mut self, mut request: T) -> T {
        self.distort(&mut request);
        request
    }
}

/// Requests with any contents, to nodes whose frames are honest.
pub fn requests(input: &[u8]) -> Outcomes {
    run(Script { input: Input(input), distorts_requests: true }).1
}

/// Frames with any contents, to nodes that well-formed requests keep busy.
pub fn peers(input: &[u8]) -> Outcomes {
    let (mut cluster, _) = run(Script { input: Input(input), distorts_requests: false });
    let mut refused = 0;
    for node in &mut cluster.nodes {
        let mut counters = Counters::new_zeroed();
        node.ask(&mut counters).expect("anyone may read the counters");
        refused += counters.rejected_malformed;
    }
    Outcomes { taken: cluster.forger.forged.saturating_sub(refused), refused }
}

/// Any bytes are a script, so these are random.
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |number| {
        let mut script = vec![0; 400];
        Rng::with_seed(number).fill(&mut script);
        script
    };
    (0..64).map(seed).collect()
}

/// Honest frames of all the kinds that the seeds bring about.
pub fn samples() -> impl Iterator<Item = (Kind, Frame)> {
    let ran = |seed: Vec<u8>| run(Script { input: Input(&seed), distorts_requests: true }).0;
    seeds().into_iter().map(ran).flat_map(|cluster| cluster.forger.samples)
}

fn run(mut script: Script<'_>) -> (Cluster, Outcomes) {
    let usual = UpRequest::usual(script.input.flag(), script.input.flag());
    let (mut cluster, mut outcomes) = (Cluster::formed(usual), Outcomes::default());
    // Most requests need a port, and most frames a flow.
    cluster.nodes.iter_mut().for_each(programs::open_first_port);
    let mut heartbeats_left = 120;
    while !script.input.0.is_empty() {
        let place = script.input.below(cluster.nodes.len());
        let mut outcome = None;
        match script.input.below(32) {
            0..=3 => {
                let heartbeats = script.input.pick(&[1, 1, 4, 10, 30]).min(heartbeats_left);
                heartbeats_left -= heartbeats;
                cluster.run_for(heartbeats);
            }
            4 => cluster.isolated = cluster.isolated.xor(Some(place)),
            5..=7 => outcome = operator::act(&mut cluster, place, &mut script),
            8..=10 => outcome = programs::act_on_steps(&mut cluster.nodes[place], &mut script),
            11..=19 if !script.distorts_requests => forger::act(&mut cluster, &mut script.input),
            _ => outcome = programs::act_on_ports(&mut cluster, place, &mut script),
        }
        outcomes += outcome.map(|it| Outcomes::of(it.is_ok())).unwrap_or_default();
        cluster.nodes[place].run_threads();
        cluster.settle();
    }
    cluster.run_for(4);
    (cluster, outcomes)
}
