//! A replicated object with a small state, whose servant is an ordinary one.
//!
//!     buffer create    # on one node; beside stored data, it resumes that
//!     buffer join      # on others
//!     hidractl call buffer insert_item '["milk"]'

use std::collections::VecDeque;

use hidra_orb::{CallError, Host, Result, Start};
use serde::{Deserialize, Serialize};

hidra_orb::include_idl!("buffer");
use bounded_buffer::{GetItemError, InsertItemError, ListItemError};

const CAPACITY: usize = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Queue(VecDeque<String>);

impl BoundedBuffer for Queue {
    fn insert_item(&mut self, item: String) -> Result<(), CallError<InsertItemError>> {
        if self.0.len() == CAPACITY {
            return Err(Full.into());
        }
        self.0.push_back(item);
        Ok(())
    }

    fn get_item(&mut self) -> Result<String, CallError<GetItemError>> {
        Ok(self.0.pop_front().ok_or(Empty)?)
    }

    fn list_item(&self, position: u32) -> Result<String, CallError<ListItemError>> {
        Ok(self.0.get(position as usize).ok_or(NoSuchItem)?.clone())
    }

    fn list_items(&self) -> Result<Items> {
        Ok(self.0.iter().cloned().collect())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let start = match std::env::args().nth(1).as_deref() {
        Some("create") => Start::create(Queue::default()),
        Some("join") => Start::join(),
        _ => return Err("usage: buffer create|join".into()),
    };
    let host = Host::open()?;
    Ok(host.replicate::<BoundedBufferRef, _>("buffer", start)?.wait()?)
}
