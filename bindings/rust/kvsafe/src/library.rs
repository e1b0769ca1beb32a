//! What the library says of itself.

use crate::ffi::{self, Argument};
use crate::{sys, Code, Error, Result};

/// The version of the library that is loaded, such as `1.2.3`.
pub fn version() -> &'static str {
    // SAFETY: the string is static.
    unsafe { ffi::static_str(sys::kvsafe_version()) }
}

/// The same as one number: 1.2.3 is 1,002,003.
pub fn version_number() -> u32 {
    unsafe { sys::kvsafe_version_number() }
}

/// Passes if an optional part is present: `cuda`, `nccl` or `verbs`. There may still be no device.
/// Otherwise it gives [`Code::UNSUPPORTED`], and says what is missing. Blocks while it loads.
pub fn check_feature(name: &str) -> Result<()> {
    let name = Argument::new("the feature's name", name)?;
    ffi::call(|error| unsafe { sys::kvsafe_feature_check(name.as_ptr(), error) })
}

/// The loader notices an older library only if it lacks a function. One that lacks a field would
/// leave that zero.
pub(crate) fn check_version() -> Result<()> {
    if version_number() >= sys::KVSAFE_VERSION_NUMBER - sys::KVSAFE_VERSION_PATCH {
        return Ok(());
    }
    let (major, minor, loaded) = (sys::KVSAFE_VERSION_MAJOR, sys::KVSAFE_VERSION_MINOR, version());
    let message = format!("libkvsafe {loaded} is too old; install {major}.{minor} or later");
    Err(Error::new(Code::UNSUPPORTED, message))
}
