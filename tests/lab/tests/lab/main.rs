//! The lab's library and command.

mod command_line;
mod demo;
mod guests;
