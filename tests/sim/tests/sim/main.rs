//! Scripted scenarios and the first seeds, under the simulator's checks.

mod charter;
mod clocks_and_disks;
mod links;
mod messaging;
mod operation;
mod orb;
mod recovery;
mod rings;
mod seeds;
mod services;
mod traces;
mod watchdogs;
mod wire_security;
