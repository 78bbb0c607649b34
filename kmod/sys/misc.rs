// SPDX-License-Identifier: GPL-2.0-only

//! A misc device. The `kernel` crate's has neither `poll` nor a mode.

use core::marker::PhantomData;

use kernel::bindings;
use kernel::error::{from_result, to_result};
use kernel::mm::virt::VmaNew;
use kernel::prelude::*;
use kernel::types::{ForeignOwnable, Opaque};
use kernel::uaccess::{UserSlice, UserSliceWriter};

use super::Signal;

/// An open file. It is dropped when its last descriptor and mapping are gone.
pub(crate) trait FileOperations: Sized + Send + Sync + 'static {
    fn open() -> Result<Self>;
    fn read(&self, output: &mut UserSliceWriter, may_block: bool) -> Result;
    fn ioctl(&self, command: u32, argument: u64, may_block: bool) -> Result;
    /// Returns `POLL*` bits.
    fn poll<'a>(&'a self, poller: &Poller<'a>) -> u32;
    fn mmap(&self, page_number: usize, area: &VmaNew) -> Result;
}

/// The caller of `poll`. Its lifetime is the open file's.
pub(crate) struct Poller<'file> {
    file: *mut bindings::file,
    table: *mut bindings::poll_table,
    /// Invariant, so that it cannot shrink to fit a shorter-lived signal.
    _file: PhantomData<fn(&'file ()) -> &'file ()>,
}

impl<'file> Poller<'file> {
    /// Makes `signal` wake the caller.
    pub(crate) fn watch(&self, signal: &'file Signal) {
        // SAFETY: The pointers are those of the present call. The signal lives as long as the
        // open file, and every poller leaves its queues before the file is released.
        unsafe { bindings::poll_wait(self.file, signal.queue(), self.table) };
    }
}

/// # Invariants
///
/// The device is registered.
pub(crate) struct MiscDevice(Pin<KBox<Opaque<bindings::miscdevice>>>);

// SAFETY: Any thread may deregister it, and a shared reference can do nothing.
unsafe impl Send for MiscDevice {}
// SAFETY: As above.
unsafe impl Sync for MiscDevice {}

impl MiscDevice {
    pub(crate) fn register<F: FileOperations>(name: &'static CStr, mode: u16) -> Result<Self> {
        let device = bindings::miscdevice {
            minor: bindings::MISC_DYNAMIC_MINOR as c_int,
            name: name.as_char_ptr(),
            fops: Table::<F>::OPERATIONS,
            mode,
            ..Default::default()
        };
        let device = KBox::pin(Opaque::new(device), GFP_KERNEL)?;
        // SAFETY: The device is pinned until `drop` deregisters it, and points to statics.
        to_result(unsafe { bindings::misc_register(device.get()) })?;
        Ok(Self(device))
    }
}

impl Drop for MiscDevice {
    fn drop(&mut self) {
        // SAFETY: By the invariant, it is registered.
        unsafe { bindings::misc_deregister(self.0.get()) };
    }
}

extern "C" {
    /// What C calls `THIS_MODULE`. Linux 7.2 and 7.3 have no path to it in common.
    #[expect(improper_ctypes, reason = "only its address is taken")]
    static __this_module: Opaque<bindings::module>;
}

/// The callbacks. The kernel calls each with a live file, whose `private_data` is what `open` put
/// there, and calls `release` last.
struct Table<F>(PhantomData<F>);

#[expect(clippy::missing_safety_doc, reason = "the callbacks share the contract above")]
impl<F: FileOperations> Table<F> {
    const OPERATIONS: &'static bindings::file_operations = &bindings::file_operations {
        owner: (&raw const __this_module).cast_mut().cast(),
        open: Some(Self::open),
        release: Some(Self::release),
        read: Some(Self::read),
        poll: Some(Self::poll),
        mmap: Some(Self::mmap),
        unlocked_ioctl: Some(Self::ioctl),
        // Every struct has the same layout for 32-bit callers.
        #[cfg(CONFIG_COMPAT)]
        compat_ioctl: bindings::compat_ptr_ioctl,
        ..pin_init::zeroed()
    };

    /// The open file, and whether its calls may block.
    ///
    /// # Safety
    ///
    /// `file` was opened by this table, and is not released during `'a`.
    unsafe fn borrow<'a>(file: *mut bindings::file) -> (&'a F, bool) {
        // SAFETY: By the caller's promise. `fcntl` may change the flags meanwhile.
        unsafe {
            let flags = (&raw const (*file).f_flags).read_volatile();
            let this = KBox::<F>::borrow((*file).private_data);
            (this, flags & bindings::O_NONBLOCK == 0)
        }
    }

    unsafe extern "C" fn open(inode: *mut bindings::inode, file: *mut bindings::file) -> c_int {
        from_result(|| {
            let this = KBox::new(F::open()?, GFP_KERNEL)?.into_foreign();
            // SAFETY: The file is being opened, so nothing else uses it.
            unsafe {
                (*file).private_data = this;
                Ok(bindings::stream_open(inode, file))
            }
        })
    }

    unsafe extern "C" fn release(_: *mut bindings::inode, file: *mut bindings::file) -> c_int {
        // SAFETY: This is the last use of what `open` stored.
        drop(unsafe { KBox::<F>::from_foreign((*file).private_data) });
        0
    }

    unsafe extern "C" fn read(
        file: *mut bindings::file,
        buffer: *mut c_char,
        size: usize,
        _: *mut bindings::loff_t,
    ) -> isize {
        // SAFETY: See `Table`.
        let (this, may_block) = unsafe { Self::borrow(file) };
        let mut output = UserSlice::new(UserPtr::from_ptr(buffer.cast()), size).writer();
        match this.read(&mut output, may_block) {
            Ok(()) => size.wrapping_sub(output.len()) as isize,
            Err(error) => error.to_errno() as isize,
        }
    }

    unsafe extern "C" fn ioctl(
        file: *mut bindings::file,
        command: c_uint,
        argument: c_ulong,
    ) -> c_long {
        // SAFETY: See `Table`.
        let (this, may_block) = unsafe { Self::borrow(file) };
        this.ioctl(command, argument as u64, may_block)
            .map_or_else(|error| error.to_errno() as c_long, |()| 0)
    }

    unsafe extern "C" fn poll(
        file: *mut bindings::file,
        table: *mut bindings::poll_table,
    ) -> bindings::__poll_t {
        // SAFETY: See `Table`.
        let (this, _) = unsafe { Self::borrow(file) };
        this.poll(&Poller { file, table, _file: PhantomData })
    }

    unsafe extern "C" fn mmap(
        file: *mut bindings::file,
        area: *mut bindings::vm_area_struct,
    ) -> c_int {
        // SAFETY: See `Table`. The area is being set up, and is ours for this call.
        let (this, page_number, area) =
            unsafe { (Self::borrow(file).0, (*area).vm_pgoff, VmaNew::from_raw(area)) };
        from_result(|| this.mmap(page_number, area).map(|()| 0))
    }
}
