//! The shape of a pool.

use std::mem::size_of;

use crate::memory::Adoption;
use crate::settings::{set_flag, setters, Settings};
use crate::{sys, Device, Error, Plane, Result};

/// The planes that share a page table.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Group {
    settings: Settings<sys::kvsafe_group>,
}

impl Group {
    /// A group with the layout's pages, and no window.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Default: the layout's.
        nonzero page_count: u64,
        /// Default: the layout's.
        nonzero page_tokens: u32,
        /// Default: the layout's if that is set, or else `page_tokens`.
        nonzero block_tokens: u32,
        /// A token attends to this many positions, and the pages behind them can be given up. Only
        /// for a pool whose host picks the pages.
        nonzero window_tokens: u64,
        /// The model's heads form so many equal shards, each with its own checksums. The number of
        /// KV heads always serves. Default 1: every rank holds all of them.
        nonzero shard_count: u32,
    }

    /// A request has one page with one slot, which every step rewrites: a recurrent layer's state.
    pub fn state(mut self, state: bool) -> Self {
        set_flag(&mut self.settings.raw.flags, sys::KVSAFE_GROUP_STATE, state);
        self
    }
}

/// The shape of a pool.
#[derive(Clone, Debug)]
#[must_use]
pub struct Layout {
    settings: Settings<sys::kvsafe_layout>,
    planes: Vec<Plane>,
    groups: Vec<Group>,
}

impl Layout {
    /// A layout of 1 to 4,096 planes.
    pub fn new(planes: impl IntoIterator<Item = Plane>) -> Self {
        Self { settings: Settings::default(), planes: planes.into_iter().collect(), groups: vec![] }
    }

    /// One for each group that the planes name. Not for a runner.
    pub fn groups(self, groups: impl IntoIterator<Item = Group>) -> Self {
        Self { groups: groups.into_iter().collect(), ..self }
    }

    setters! {
        /// Pages in each group. Required with adopted memory.
        nonzero page_count: u64,
        /// Slots in a page. Default 16.
        nonzero page_tokens: u32,
        /// Positions under one checksum: a divisor of `page_tokens`, and by default equal to it.
        nonzero block_tokens: u32,
        /// This pool's place in tensor parallelism.
        any tensor_rank: u32,
        /// Default 1; at most 256.
        nonzero tensor_ranks: u32,
    }

    /// The groups lie in the same memory, and share one set of page numbers. Only for a pool whose
    /// host picks the pages.
    pub fn overlaid(mut self, overlaid: bool) -> Self {
        set_flag(&mut self.settings.raw.flags, sys::KVSAFE_LAYOUT_OVERLAID, overlaid);
        self
    }

    pub(crate) fn group_count(&self) -> usize {
        self.planes.last().map_or(0, |plane| plane.group_index() + 1)
    }

    /// `body` must keep the adoption for as long as the library has the planes.
    pub(crate) fn with_raw<T>(
        &self,
        device: Device,
        body: impl FnOnce(&sys::kvsafe_layout, Adoption) -> Result<T>,
    ) -> Result<T> {
        let mut raw = self.settings.get()?;
        let groups: Vec<_> =
            self.groups.iter().map(|group| group.settings.get()).collect::<Result<_>>()?;
        let mut adoption = Adoption::default();
        let mut planes = Vec::new();
        for (index, plane) in self.planes.iter().enumerate() {
            let within = |error: Error| Error::new(error.code, format!("plane {index}: {error}"));
            planes.push(plane.to_raw(device).map_err(within)?);
            plane.memory().map_or(Ok(()), |memory| adoption.add(memory)).map_err(within)?;
        }
        (raw.planes, raw.plane_count) = (planes.as_ptr(), planes.len());
        raw.plane_stride = size_of::<sys::kvsafe_plane>();
        if !groups.is_empty() {
            (raw.groups, raw.group_count) = (groups.as_ptr(), groups.len());
            raw.group_stride = size_of::<sys::kvsafe_group>();
        }
        body(&raw, adoption)
    }
}
