//! One module for each subcommand.

pub mod check;
pub mod down;
pub mod history;
pub mod init;
pub mod stats;
pub mod status;
pub mod step;
pub mod up;
pub mod wait;
pub mod watch;
