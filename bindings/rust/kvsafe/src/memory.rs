//! A host's memory, for a pool to adopt.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;

use crate::{Code, Device, Error, Result};

/// Memory that planes can lie in; see [`Plane::adopt`](crate::Plane::adopt). Clones share it.
///
/// It is freed once its clones are gone, and the library has said that nothing of its own, on any
/// thread or device, will touch it again. Forgetting a pool, or anything made from one, leaks it.
/// One node or pool at a time can adopt it.
///
/// The library's threads read and write it, so it gives out pointers, and never references.
#[derive(Clone)]
pub struct Memory(Arc<Allocation>);

struct Allocation {
    base: *mut u8,
    size_bytes: usize,
    device: Device,
    is_adopted: AtomicBool,
    _owner: Box<dyn Send>,
}

// SAFETY: the pointer is only passed on, and the owner is only dropped.
unsafe impl Send for Allocation {}
unsafe impl Sync for Allocation {}

impl Memory {
    /// Wraps memory that was allocated elsewhere, such as a tensor or a mapping. `owner` is dropped
    /// in place of freeing it, on whichever thread lets go last.
    ///
    /// # Safety
    /// - Until `owner` is dropped, `size_bytes` initialised bytes at `base` are valid for `device`
    ///   to read and write, and are in no other `Memory`.
    /// - The host touches a page only as a pin or a runner's [`Step`](crate::Step) allows.
    pub unsafe fn from_raw_parts(
        base: *mut u8,
        size_bytes: usize,
        device: Device,
        owner: impl Send + 'static,
    ) -> Self {
        let (is_adopted, _owner) = (AtomicBool::new(false), Box::new(owner));
        Self(Arc::new(Allocation { base, size_bytes, device, is_adopted, _owner }))
    }

    /// Its first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.base
    }

    /// Its size.
    pub fn size_bytes(&self) -> usize {
        self.0.size_bytes
    }

    /// Where it is.
    pub fn device(&self) -> Device {
        self.0.device
    }
}

macro_rules! from_vectors {
    ($($element:ty),*) => {$(
        impl From<Vec<$element>> for Memory {
            fn from(mut vector: Vec<$element>) -> Self {
                let (base, size_bytes) = (vector.as_mut_ptr(), std::mem::size_of_val(&*vector));
                // SAFETY: a vector's elements stay put when it moves, and any bytes are valid.
                unsafe { Self::from_raw_parts(base.cast(), size_bytes, Device::Cpu, vector) }
            }
        }
    )*};
}

from_vectors!(u8, u16, f32);

impl fmt::Debug for Memory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Memory({} bytes on {})", self.size_bytes(), self.device())
    }
}

/// One node's or pool's hold on its memory. Two ledgers of the same pages would guard nothing.
#[derive(Default)]
pub(crate) struct Adoption(Vec<Memory>);

impl Adoption {
    pub(crate) fn add(&mut self, memory: &Memory) -> Result<()> {
        if self.0.iter().any(|held| Arc::ptr_eq(&held.0, &memory.0)) {
            return Ok(());
        }
        if memory.0.is_adopted.swap(true, Ordering::AcqRel) {
            return Err(Error::new(Code::INVALID_STATE, "another node or pool uses the memory"));
        }
        self.0.push(memory.clone());
        Ok(())
    }
}

impl Drop for Adoption {
    fn drop(&mut self) {
        self.0.iter().for_each(|memory| memory.0.is_adopted.store(false, Ordering::Release));
    }
}
