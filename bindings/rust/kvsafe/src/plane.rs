//! The tensors of a KV cache.

use crate::settings::{set_flag, setters, Settings};
use crate::{sys, Device, Error, Memory, Result};

/// An element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u32)]
pub enum Dtype {
    /// IEEE single precision.
    F32 = sys::KVSAFE_DTYPE_F32,
    /// IEEE half precision.
    F16 = sys::KVSAFE_DTYPE_F16,
    /// bfloat16.
    Bf16 = sys::KVSAFE_DTYPE_BF16,
    /// Bytes, and any packed format.
    U8 = sys::KVSAFE_DTYPE_U8,
    /// FP8 with four bits of exponent.
    F8E4M3 = sys::KVSAFE_DTYPE_F8_E4M3,
    /// FP8 with five bits of exponent.
    F8E5M2 = sys::KVSAFE_DTYPE_F8_E5M2,
}

impl Dtype {
    /// The size of one element.
    pub fn size_bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
            Self::U8 | Self::F8E4M3 | Self::F8E5M2 => 1,
        }
    }
}

/// One tensor of the KV cache, such as a layer's keys. By default it is laid out as
/// `[page][head][slot][element]`, in memory that the pool allocates.
#[derive(Clone, Debug)]
#[must_use]
pub struct Plane {
    settings: Settings<sys::kvsafe_plane>,
    place: Option<(Memory, usize)>,
}

impl Plane {
    /// A plane whose heads each have `head_size` contiguous elements for each token.
    pub fn new(dtype: Dtype, head_size: u32) -> Self {
        let mut settings = Settings::<sys::kvsafe_plane>::default();
        (settings.raw.dtype, settings.raw.head_size) = (dtype as u32, head_size);
        Self { settings, place: None }
    }

    /// Starts the plane `offset_bytes` into the host's own memory. Adopt memory for every plane or
    /// for none. A plane that does not fit is refused when the pool is made.
    pub fn adopt(self, memory: &Memory, offset_bytes: usize) -> Self {
        Self { place: Some((memory.clone(), offset_bytes)), ..self }
    }

    setters! {
        /// The heads that this rank holds. Default 1.
        nonzero head_count: u32,
        /// Bytes from one page to the next. Default: the size of a page.
        nonzero page_stride: u64,
        /// Bytes from one slot to the next. Default: `head_size` elements.
        nonzero token_stride: u64,
        /// Bytes from one head to the next. Default: `head_size` elements for each slot.
        nonzero head_stride: u64,
        /// Planes of a group share a page table. List group 0 first, then 1.
        any group: u32,
    }

    /// Only the kernels know the order of a head's bytes in a page, so pages move whole.
    pub fn opaque(mut self, opaque: bool) -> Self {
        set_flag(&mut self.settings.raw.flags, sys::KVSAFE_PLANE_OPAQUE, opaque);
        self
    }

    /// Another pipeline stage holds it.
    pub fn elsewhere(mut self, elsewhere: bool) -> Self {
        set_flag(&mut self.settings.raw.flags, sys::KVSAFE_PLANE_ELSEWHERE, elsewhere);
        self
    }

    pub(crate) fn group_index(&self) -> usize {
        self.settings.raw.group as usize
    }

    pub(crate) fn memory(&self) -> Option<&Memory> {
        self.place.as_ref().map(|(memory, _)| memory)
    }

    pub(crate) fn to_raw(&self, device: Device) -> Result<sys::kvsafe_plane> {
        let mut raw = self.settings.get()?;
        if let Some((memory, offset)) = &self.place {
            let (place, size) = (memory.device(), memory.size_bytes());
            if place != device {
                return Err(Error::invalid(format!("it is on {place}, but the pool on {device}")));
            }
            // To the library, a size of zero would mean that there is room for anything.
            if *offset >= size {
                return Err(Error::invalid(format!("it starts at byte {offset} of only {size}")));
            }
            raw.base = memory.as_ptr().wrapping_add(*offset).cast();
            raw.size_bytes = (size - offset) as u64;
        }
        Ok(raw)
    }
}

/// Where a plane lies, for kernels. Its pointers are valid while its pool or its runner lives.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PlaneView {
    /// Its first byte, on the pool's device. Null if it is elsewhere.
    pub base: *mut u8,
    /// How far it reaches from there.
    pub size_bytes: u64,
    /// Bytes from one page to the next.
    pub page_stride: u64,
    /// Bytes from one slot to the next.
    pub token_stride: u64,
    /// Bytes from one head to the next.
    pub head_stride: u64,
    /// The heads that this rank holds.
    pub head_count: u32,
    /// Elements in a head.
    pub head_size: u32,
    /// The group whose page table it uses.
    pub group: u32,
}

// SAFETY: it is an address, and nothing safe reads through it.
unsafe impl Send for PlaneView {}
unsafe impl Sync for PlaneView {}

impl PlaneView {
    /// The address of one head of one slot. Use it only as a pin or a step allows.
    pub fn address(&self, page: u32, slot: u32, head: u32) -> *mut u8 {
        [(page, self.page_stride), (slot, self.token_stride), (head, self.head_stride)]
            .iter()
            .fold(self.base, |at, &(index, stride)| {
                at.wrapping_add(stride.wrapping_mul(index.into()) as usize)
            })
    }

    pub(crate) fn from_raw(raw: &sys::kvsafe_plane) -> Self {
        Self {
            base: raw.base.cast(),
            size_bytes: raw.size_bytes,
            page_stride: raw.page_stride,
            token_stride: raw.token_stride,
            head_stride: raw.head_stride,
            head_count: raw.head_count,
            head_size: raw.head_size,
            group: raw.group,
        }
    }
}
