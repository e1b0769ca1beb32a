//! Pages and their tags.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use crate::ffi::{self, Argument};
use crate::handle::Owned;
use crate::memory::Adoption;
use crate::router::{Router, Tracker};
use crate::settings::{setters, Settings};
use crate::{operation, sys, Device, Layout, Outcome, PlaneView, PoolInfo, Result, Stats};

/// How to make a pool.
#[derive(Clone, Debug)]
#[must_use]
pub struct PoolConfig {
    settings: Settings<sys::kvsafe_pool_config>,
    model_id: String,
    layout: Layout,
    device: Device,
}

impl PoolConfig {
    /// `model_id` names the model and its weights, and peers must match. `context_tokens` is the
    /// longest request that the host advertises.
    pub fn new(model_id: impl Into<String>, layout: Layout, context_tokens: u64) -> Self {
        let mut settings = Settings::<sys::kvsafe_pool_config>::default();
        settings.raw.context_tokens = context_tokens;
        Self { settings, model_id: model_id.into(), layout, device: Device::Cpu }
    }

    /// Where the pages are. Adopted memory must be there too.
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    setters! {
        /// Starts even if the pool is smaller than the context, and enforces the smaller limit.
        any allow_short_pool: bool,
        /// The host's own allocator picks page numbers, and the pool keeps the ledger. The layout
        /// must adopt memory.
        any host_picks_pages: bool,
        /// With that, so many first pages of each group are the host's padding, and no lease's.
        any reserved_pages: u64,
    }
}

/// Everything made from a pool holds one of these until its own release, so the pool's is the last.
pub(crate) type SharedPool = Arc<Owned<sys::kvsafe_pool, Backing>>;

pub(crate) struct Backing {
    pub(crate) router: Arc<Router>,
    /// The pool's own operation, once it exists.
    life: Option<Tracker>,
    adoption: Option<Adoption>,
}

impl Drop for Backing {
    // Work can go on after the last handle has gone. Only the pool's end says that it is over.
    fn drop(&mut self) {
        let adoption = ManuallyDrop::new(self.adoption.take());
        let end = self.life.as_mut().map(|life| life.wait(operation::outcome));
        if matches!(end, None | Some(Outcome::Finished(_))) {
            drop(ManuallyDrop::into_inner(adoption));
        }
    }
}

/// Pages, and the record of who holds them. Clones share it.
///
/// It lives until everything made from it has been dropped too. The last of those drops blocks
/// until the library's work on the pool is over, which on a GPU means waiting for its streams.
#[derive(Clone, Debug)]
pub struct Pool(pub(crate) SharedPool);

impl Pool {
    /// Makes a pool. It is an error if that cannot hold one request of the context.
    pub fn new(config: &PoolConfig) -> Result<Self> {
        let model_id = Argument::new("model_id", &config.model_id)?;
        let device = config.device.to_argument()?;
        let mut raw = config.settings.get()?;
        (raw.model_id, raw.device) = (model_id.as_ptr(), device.as_ptr());
        let router = Router::new()?;
        let (mut handle, life) = config.layout.with_raw(config.device, |layout, adoption| {
            let backing = Backing { router: router.clone(), life: None, adoption: Some(adoption) };
            router.start(|queue, key| {
                raw.layout = layout;
                (raw.end_queue, raw.end_user_data) = (queue, key);
                // SAFETY: the library keeps each plane within its memory, which the handle keeps.
                Owned::create(backing, |pool, error| unsafe {
                    sys::kvsafe_pool_create(&raw, pool, error)
                })
            })
        })?;
        handle.kept_mut().life = Some(life);
        Ok(Self(Arc::new(handle)))
    }

    /// Its limits.
    pub fn info(&self) -> Result<PoolInfo> {
        ffi::get(|info, error| unsafe { sys::kvsafe_pool_get_info(self.0.raw(), info, error) })
            .map(|info| PoolInfo::from_raw(&info))
    }

    /// Where one of the layout's planes lies.
    pub fn plane(&self, index: u32) -> Result<PlaneView> {
        ffi::get(|plane, error| unsafe {
            sys::kvsafe_pool_get_plane(self.0.raw(), index, plane, error)
        })
        .map(|plane| PlaneView::from_raw(&plane))
    }

    /// Its page counts.
    pub fn stats(&self) -> Result<Stats> {
        ffi::get(|stats, error| unsafe { sys::kvsafe_pool_get_stats(self.0.raw(), stats, error) })
            .map(|stats| Stats::from_raw(&stats))
    }
}
