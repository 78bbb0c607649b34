//! A program's request, with its memory.

use std::collections::VecDeque;

use hidra_core::errno::Errno;
use hidra_core::host::List;
use hidra_core::transport::{Caller, Memory};
use hidra_core::uapi::Request;
use zerocopy::{Immutable, IntoBytes};

/// The size of a program's address space, past which it faults.
const MAPPED_BYTES: usize = 1 << 16;

/// By default it is root's.
#[derive(Default)]
pub struct Call {
    pub number: u32,
    pub argument: Vec<u8>,
    pub uid: u32,
    /// What the request's pointers lead to, in the order that the driver reads it.
    arrays: VecDeque<Vec<u8>>,
    /// All that the driver has stored.
    pub written: Vec<u8>,
}

impl Call {
    pub fn with_array<T: IntoBytes + Immutable>(mut self, array: &[T]) -> Self {
        self.arrays.push_back(array.as_bytes().into());
        self
    }
}

impl hidra_driver::Call for Call {
    type Error = Errno;

    fn number(&self) -> u32 {
        self.number
    }

    fn serve<R: Request>(
        &mut self,
        answer: impl FnOnce(&mut R, &mut Self) -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        let mut request = R::read_from_bytes(&self.argument).expect("the number fits the struct");
        let outcome = answer(&mut request, self);
        self.argument.copy_from_slice(request.as_bytes());
        outcome
    }

    /// Zeros follow an array, for a count that is too high.
    fn read_array(&mut self, _: u64, mut bytes: &mut [u8]) -> Result<(), Errno> {
        let array = self.arrays.pop_front().unwrap_or_default();
        std::io::Write::write(&mut bytes, &array).map(drop).or(Err(Errno::BadAddress))
    }

    fn caller(&self) -> Caller {
        Caller { pid: 0, uid: self.uid, is_admin: self.uid == 0 }
    }

    fn is_in_group(&self, _: u32) -> bool {
        true
    }
}

impl Memory for Call {
    fn read(&mut self, address: u64, length: usize, buffer: &mut List<u8>) -> Result<(), Errno> {
        static ZEROS: [u8; MAPPED_BYTES] = [0; MAPPED_BYTES];
        let bytes = ZEROS.get(address as usize..).and_then(|rest| rest.get(..length));
        Ok(buffer.append(bytes.ok_or(Errno::BadAddress)?)?)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        if (address as usize).saturating_add(bytes.len()) > MAPPED_BYTES {
            return Err(Errno::BadAddress);
        }
        self.written.extend(bytes);
        Ok(())
    }
}
