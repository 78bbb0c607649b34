//! What runs on `hidrad` alone, because it needs the host's programs or signals a daemon.

mod faults;
mod input;
mod kv;
mod managers;
mod procedures;
mod services;
