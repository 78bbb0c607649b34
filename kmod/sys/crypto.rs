// SPDX-License-Identifier: GPL-2.0-only

//! The kernel's ciphers and hashes, and its random numbers.

use core::ptr::NonNull;

use kernel::bindings;
use kernel::error::to_result;
use kernel::prelude::*;

extern "C" {
    fn hidra_gcm_new(is_for_data: bool) -> *mut c_void;
    fn hidra_gcm_free(key: *mut c_void);
    fn hidra_hmac_update(context: *mut bindings::hmac_sha256_ctx, data: *const u8, length: usize);
    fn hidra_wipe(secret: *mut u8, length: usize);
    fn hidra_gcm_set_key(key: *mut c_void, secret: *const u8) -> bool;
    fn hidra_gcm_crypt(
        key: *mut c_void,
        seals: bool,
        nonce: &[u8; 12],
        header_length: usize,
        frame: *mut u8,
        length: usize,
    ) -> bool;
}

/// AES-256-GCM. Until it has a key it opens and seals nothing.
///
/// # Invariants
///
/// It owns `key`, a struct on the heap, which has been prepared if `is_keyed`.
pub struct Aead {
    key: NonNull<c_void>,
    is_keyed: bool,
}

// SAFETY: The key is plain memory, and is written only through `&mut self`.
unsafe impl Send for Aead {}
// SAFETY: As above.
unsafe impl Sync for Aead {}

impl Aead {
    /// Allocates all that it will need. Only one that is not for data may be used in any context.
    pub(crate) fn new(is_for_data: bool) -> Option<Self> {
        // SAFETY: It only allocates.
        let key = NonNull::new(unsafe { hidra_gcm_new(is_for_data) })?;
        Some(Self { key, is_keyed: false })
    }

    /// Replaces the key.
    pub fn set_key(&mut self, key: &[u8; 32]) {
        // SAFETY: The struct is ours, and the call reads 32 bytes.
        self.is_keyed = unsafe { hidra_gcm_set_key(self.key.as_ptr(), key.as_ptr()) };
    }

    /// Encrypts a frame in place, but for its first `header_bytes`. Its last 16 become the tag of all.
    pub fn seal(&mut self, nonce: &[u8; 12], header_bytes: usize, frame: &mut [u8]) -> bool {
        self.crypt(true, nonce, header_bytes, frame)
    }

    /// Decrypts such a frame in place, and says whether its tag is right. If not, it is spoilt.
    pub fn open(&mut self, nonce: &[u8; 12], header_bytes: usize, frame: &mut [u8]) -> bool {
        self.crypt(false, nonce, header_bytes, frame)
    }

    fn crypt(&mut self, seals: bool, nonce: &[u8; 12], header: usize, frame: &mut [u8]) -> bool {
        let (key, start, length) = (self.key.as_ptr(), frame.as_mut_ptr(), frame.len());
        // SAFETY: The key is prepared, and the call checks that header and tag lie within the frame.
        self.is_keyed && unsafe { hidra_gcm_crypt(key, seals, nonce, header, start, length) }
    }
}

impl Drop for Aead {
    fn drop(&mut self) {
        // SAFETY: The allocation is ours.
        unsafe { hidra_gcm_free(self.key.as_ptr()) };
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
