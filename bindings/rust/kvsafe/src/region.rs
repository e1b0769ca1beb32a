//! Parts of a lease.

use std::ops::{Bound, RangeBounds};

use crate::{sys, Error, Result};

/// Some positions of some shards of some planes, each numbered as in the whole model.
///
/// Start from [`ALL`](Self::ALL), and narrow it: `Region::ALL.positions(32..).planes(0..2)`. A
/// range with no end reaches the end of the prompt, or of what the pool holds. An empty range is an
/// error where the region is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Region {
    positions: Span,
    planes: Span,
    shards: Span,
}

impl Region {
    /// All that the pool holds of the prompt.
    pub const ALL: Self = Self { positions: Span::ALL, planes: Span::ALL, shards: Span::ALL };

    /// Only these positions.
    pub fn positions(self, range: impl RangeBounds<u64>) -> Self {
        Self { positions: Span::new(&range, u128::from), ..self }
    }

    /// Only these planes.
    pub fn planes(self, range: impl RangeBounds<u32>) -> Self {
        Self { planes: Span::new(&range, u128::from), ..self }
    }

    /// Only these shards.
    pub fn shards(self, range: impl RangeBounds<u32>) -> Self {
        Self { shards: Span::new(&range, u128::from), ..self }
    }

    pub(crate) fn to_raw(self) -> Result<sys::kvsafe_region> {
        let mut raw = sys::kvsafe_region::default();
        (raw.first_position, raw.position_count) = self.positions.first_and_count("positions")?;
        (raw.first_plane, raw.plane_count) = self.planes.first_and_count("planes")?;
        (raw.first_shard, raw.shard_count) = self.shards.first_and_count("shards")?;
        Ok(raw)
    }
}

/// Any range, as a half-open one that is wide enough not to overflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    pub(crate) start: u128,
    pub(crate) end: Option<u128>,
}

impl Span {
    const ALL: Self = Self { start: 0, end: None };

    pub(crate) fn new<T: Copy>(range: &impl RangeBounds<T>, widen: fn(T) -> u128) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&first) => widen(first),
            Bound::Excluded(&before) => widen(before) + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => Some(widen(last) + 1),
            Bound::Excluded(&end) => Some(widen(end)),
            Bound::Unbounded => None,
        };
        Self { start, end }
    }

    /// To the ABI a count of zero means all the rest, so an empty range must not get that far.
    fn first_and_count<T: TryFrom<u128>>(self, name: &str) -> Result<(T, T)> {
        let Self { start, end } = self;
        let count = match end {
            Some(end) if end <= start => {
                return Err(Error::invalid(format!("the region's {name} {start}..{end} are none")));
            }
            Some(end) => end - start,
            None => 0,
        };
        let both = T::try_from(start).ok().zip(T::try_from(count).ok());
        both.ok_or_else(|| Error::invalid(format!("the region's {name} are out of range")))
    }
}
