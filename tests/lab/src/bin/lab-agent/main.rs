//! Runs the host's commands inside a guest.
//!
//! One real-time thread does everything, so that it answers however busy the guest is.

mod job;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use hidra_lab::protocol::{self, Event, JobId, Request, CHUNK_BYTES, READY};
use nix::errno::Errno;
use nix::libc;
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};

use job::{Job, Source};

fn main() -> Result<()> {
    let path = std::env::args().nth(1).context("usage: lab-agent PORT")?;
    let mut port = File::options().read(true).write(true).open(&path).context(path)?;
    become_real_time()?;
    port.write_all(&[READY])?;

    let mut jobs = BTreeMap::new();
    let mut scratch = vec![0; CHUNK_BYTES];
    loop {
        let (has_request, ready) = wait_for_work(&port, &jobs)?;
        for (id, source) in ready {
            let Some(job) = jobs.get_mut(&id) else { continue };
            for event in job.serve(source, &mut scratch)? {
                protocol::send(&port, &(id, event))?;
            }
        }
        jobs.retain(|_, job| !job.is_over());
        if has_request {
            serve_request(&port, &mut jobs)?;
        }
    }
}

/// The lowest real-time priority: above the guest's programs, and below its kernel threads.
fn become_real_time() -> Result<()> {
    let priority = libc::sched_param { sched_priority: 1 };
    let policy = libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK;
    // SAFETY: `priority` outlives the call.
    Errno::result(unsafe { libc::sched_setscheduler(0, policy, &priority) })?;
    Ok(())
}

fn wait_for_work(port: &File, jobs: &BTreeMap<JobId, Job>) -> Result<(bool, Vec<(JobId, Source)>)> {
    let mut polled = vec![PollFd::new(port.as_fd(), PollFlags::POLLIN)];
    let mut sources = Vec::new();
    for (&id, job) in jobs {
        for (source, descriptor) in job.sources() {
            sources.push((id, source));
            polled.push(descriptor);
        }
    }
    poll(&mut polled, PollTimeout::NONE)?;
    let is_ready = |polled: &PollFd| polled.any() != Some(false);
    let ready = sources.into_iter().zip(&polled[1..]).filter(|(_, polled)| is_ready(polled));
    Ok((is_ready(&polled[0]), ready.map(|(source, _)| source).collect()))
}

fn serve_request(port: &File, jobs: &mut BTreeMap<JobId, Job>) -> Result<()> {
    let (id, request) = protocol::receive(port)?;
    if let Request::Spawn(argv, terminal) = request {
        let spawned = Job::spawn(&argv, terminal).map(|(pid, job)| {
            jobs.insert(id, job);
            pid
        });
        protocol::send(port, &(id, Event::Spawned(spawned.map_err(|error| error.to_string()))))?;
    } else if let Some(job) = jobs.get_mut(&id) {
        job.obey(request);
    }
    Ok(())
}
