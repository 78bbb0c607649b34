//! One module for each subcommand.

pub mod broadcast;
pub mod call;
pub mod check;
pub mod doctor;
pub mod down;
pub mod drop_replicas;
pub mod elect;
pub mod force_quorum;
pub mod groups;
pub mod history;
pub mod init;
pub mod keygen;
pub mod links;
pub mod metrics;
pub mod objects;
pub mod ping;
pub mod ports;
pub mod reload;
pub mod save;
pub mod stats;
pub mod status;
pub mod step;
pub mod top;
pub mod up;
pub mod wait;
pub mod watch;
