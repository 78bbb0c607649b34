// SPDX-License-Identifier: GPL-2.0-only

//! The kernel's crypto library, which works in any context, and its random numbers.

use core::ptr::NonNull;

use kernel::bindings;
use kernel::error::to_result;
use kernel::prelude::*;

extern "C" {
    fn hidra_gcm_key_new() -> *mut c_void;
    fn hidra_hmac_update(context: *mut bindings::hmac_sha256_ctx, data: *const u8, length: usize);
    fn hidra_wipe(secret: *mut u8, length: usize);
    fn hidra_gcm_set_key(key: *mut c_void, secret: *const u8) -> bool;
    fn hidra_gcm_seal(
        key: *const c_void,
        nonce: *const u8,
        header: *const u8,
        header_length: usize,
        payload: *mut u8,
        length: usize,
        tag: *mut u8,
    );
    fn hidra_gcm_open(
        key: *const c_void,
        nonce: *const u8,
        header: *const u8,
        header_length: usize,
        payload: *mut u8,
        length: usize,
        tag: *const u8,
    ) -> bool;
}

/// AES-256-GCM. Until it has a key it opens nothing, and seals only zeros.
///
/// # Invariants
///
/// It owns `key`, the library's struct on the heap, which has been prepared if `is_keyed`.
pub struct Aead {
    key: NonNull<c_void>,
    is_keyed: bool,
}

// SAFETY: The key is plain memory, and is written only through `&mut self`.
unsafe impl Send for Aead {}
// SAFETY: As above.
unsafe impl Sync for Aead {}

impl Aead {
    /// Allocates all that it will need.
    pub(crate) fn new() -> Option<Self> {
        // SAFETY: It only allocates.
        let key = NonNull::new(unsafe { hidra_gcm_key_new() })?;
        Some(Self { key, is_keyed: false })
    }

    /// Replaces the key.
    pub fn set_key(&mut self, key: &[u8; 32]) {
        // SAFETY: The struct is ours, and the call reads 32 bytes.
        self.is_keyed = unsafe { hidra_gcm_set_key(self.key.as_ptr(), key.as_ptr()) };
    }

    /// Encrypts `payload` in place. The tag covers `header` too.
    pub fn seal(&self, nonce: &[u8; 12], header: &[u8], payload: &mut [u8]) -> [u8; 16] {
        let mut tag = [0; 16];
        if !self.is_keyed {
            payload.fill(0);
            return tag;
        }
        let (key, data, length) = (self.key.as_ptr(), payload.as_mut_ptr(), payload.len());
        let (nonce, head) = (nonce.as_ptr(), header.as_ptr());
        // SAFETY: The key is prepared, nonce and tag have their sizes, and the rest their lengths.
        unsafe { hidra_gcm_seal(key, nonce, head, header.len(), data, length, tag.as_mut_ptr()) };
        tag
    }

    /// Decrypts `payload` in place, and says whether the tag is right. If not, the payload is lost.
    pub fn open(
        &self,
        nonce: &[u8; 12],
        header: &[u8],
        payload: &mut [u8],
        tag: &[u8; 16],
    ) -> bool {
        let (key, data, length) = (self.key.as_ptr(), payload.as_mut_ptr(), payload.len());
        let (nonce, head, tag) = (nonce.as_ptr(), header.as_ptr(), tag.as_ptr());
        // SAFETY: As in `seal`.
        let open = || unsafe { hidra_gcm_open(key, nonce, head, header.len(), data, length, tag) };
        self.is_keyed && open()
    }
}

impl Drop for Aead {
    fn drop(&mut self) {
        // SAFETY: The allocation is ours.
        unsafe { bindings::kfree_sensitive(self.key.as_ptr()) };
    }
}

/// HMAC-SHA256 of the concatenation of `parts`.
pub fn hmac_sha256(key: &[u8; 32], parts: &[&[u8]]) -> [u8; 32] {
    let mut context = bindings::hmac_sha256_ctx::default();
    let mut digest = [0; 32];
    // SAFETY: Each pointer comes with its length. The last call wipes the context.
    unsafe {
        bindings::hmac_sha256_init_usingrawkey(&mut context, key.as_ptr(), key.len());
        for part in parts {
            hidra_hmac_update(&mut context, part.as_ptr(), part.len());
        }
        bindings::hmac_sha256_final(&mut context, digest.as_mut_ptr());
    }
    digest
}

/// Zeroes `secret` in a way that the compiler cannot leave out.
pub fn wipe(secret: &mut [u8]) {
    // SAFETY: The slice is writable for its length.
    unsafe { hidra_wipe(secret.as_mut_ptr(), secret.len()) };
}

/// Unpredictable bytes. Early in a boot it waits for the generator to be seeded.
pub(crate) fn random<const BYTES: usize>() -> Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    // SAFETY: The caller is a process, and the array is writable for its length.
    unsafe {
        to_result(bindings::wait_for_random_bytes())?;
        bindings::get_random_bytes(bytes.as_mut_ptr().cast(), BYTES);
    }
    Ok(bytes)
}
