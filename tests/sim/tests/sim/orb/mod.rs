//! The same for the ORB and for broadcast.

mod broadcast;
mod references;
mod replicas;
