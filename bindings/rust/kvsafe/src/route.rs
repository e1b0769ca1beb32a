//! Which ranks send which shards.

use std::mem::size_of;
use std::ops::Range;

use crate::{ffi, sys, Result};

/// The shards that one rank sends to another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Route {
    /// The rank that offers them.
    pub source_rank: u32,
    /// The rank that pulls them.
    pub destination_rank: u32,
    /// For [`Region::shards`](crate::Region::shards).
    pub shards: Range<u32>,
}

/// Lists the transfers that bring each destination rank each of its shards of a group exactly once,
/// in an order that every release keeps.
pub fn routes(shard_count: u32, source_ranks: u32, destination_ranks: u32) -> Result<Vec<Route>> {
    let routes = ffi::get_array(256, |routes, capacity, count, error| unsafe {
        sys::kvsafe_route_list(
            shard_count,
            source_ranks,
            destination_ranks,
            routes,
            capacity,
            size_of::<sys::kvsafe_route>(),
            count,
            error,
        )
    })?;
    let convert = |raw: &sys::kvsafe_route| Route {
        source_rank: raw.source_rank,
        destination_rank: raw.destination_rank,
        shards: raw.first_shard..raw.first_shard + raw.shard_count,
    };
    Ok(routes.iter().map(convert).collect())
}
