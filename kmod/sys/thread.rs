// SPDX-License-Identifier: GPL-2.0-only

//! Kernel threads that run one job and are joined on drop.

use core::cell::{Cell, UnsafeCell};
use core::ptr::NonNull;

use kernel::bindings;
use kernel::error::from_err_ptr;
use kernel::prelude::*;

/// What a thread does.
pub(crate) trait Job: Send + 'static {
    /// The thread's name.
    const NAME: &'static CStr;
    const PRIORITY: Priority;

    fn run(self);
}

pub(crate) enum Priority {
    /// `SCHED_FIFO`, at the level of interrupt threads.
    RealTime,
    /// The best that a normal thread can have.
    High,
}

/// Dropping it waits for the job, so the owner must first make the job end.
///
/// # Invariants
///
/// It owns one reference to `task`. Only that task touches `job` until it has been stopped.
pub(crate) struct Thread<J: Job> {
    task: NonNull<bindings::task_struct>,
    job: NonNull<UnsafeCell<Option<J>>>,
    is_started: Cell<bool>,
}

// SAFETY: Any thread may stop a task, and the job is `Send`.
unsafe impl<J: Job> Send for Thread<J> {}

impl<J: Job> Thread<J> {
    /// Creates the thread. It runs nothing until [`Self::start`].
    pub(crate) fn new(job: J) -> Result<Self> {
        let job = NonNull::from(KBox::leak(KBox::new(UnsafeCell::new(Some(job)), GFP_KERNEL)?));
        let (format, name) = (c"%s".as_char_ptr(), J::NAME.as_char_ptr());
        // SAFETY: `job` outlives the task, and the format has its one argument.
        let task = from_err_ptr(unsafe {
            let data = job.as_ptr().cast();
            bindings::kthread_create_on_node(
                Some(Self::main),
                data,
                bindings::NUMA_NO_NODE,
                format,
                name,
            )
        });
        let task = task.and_then(|task| NonNull::new(task).ok_or(ENOMEM)).inspect_err(|_| {
            // SAFETY: No task got the box.
            drop(unsafe { KBox::from_raw(job.as_ptr()) });
        })?;
        // SAFETY: A new thread cannot exit before it is woken or stopped.
        unsafe {
            bindings::get_task_struct(task.as_ptr());
            match J::PRIORITY {
                Priority::RealTime => bindings::sched_set_fifo(task.as_ptr()),
                Priority::High => {
                    bindings::set_user_nice(task.as_ptr(), bindings::MIN_NICE as c_long)
                }
            }
        }
        // INVARIANT: The reference was just taken.
        Ok(Self { task, job, is_started: Cell::new(false) })
    }

    pub(crate) fn start(&self) {
        self.is_started.set(true);
        // SAFETY: We hold a reference.
        unsafe { bindings::wake_up_process(self.task.as_ptr()) };
    }

    /// # Safety
    ///
    /// `job` is the field of a `Thread<J>` whose task this is.
    unsafe extern "C" fn main(job: *mut c_void) -> c_int {
        // SAFETY: By the invariant, this task has the job to itself.
        let job = unsafe { &mut *UnsafeCell::raw_get(job.cast::<UnsafeCell<Option<J>>>()) };
        if let Some(job) = job.take() {
            job.run();
        }
        0
    }
}

impl<J: Job> Drop for Thread<J> {
    fn drop(&mut self) {
        // SAFETY: The reference is ours. Once `kthread_stop` returns the task has left this
        // module's code, or never entered it, and the box is ours again.
        let job = unsafe {
            bindings::kthread_stop(self.task.as_ptr());
            bindings::put_task_struct(self.task.as_ptr());
            KBox::into_inner(KBox::from_raw(self.job.as_ptr())).into_inner()
        };
        // A task that is stopped before its first turn skips its job, which may owe a goodbye.
        if let Some(job) = job.filter(|_| self.is_started.get()) {
            job.run();
        }
    }
}
