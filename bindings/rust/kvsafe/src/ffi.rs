//! How the library is called.
//!
//! It checks every handle, may be called from any thread, and copies its inputs before it returns.
//! So a call is sound if each pointer is valid for its count while the call lasts. Only `unsafe`
//! blocks that rely on more than that say why.

use std::ffi::{CStr, CString, OsStr};
use std::os::raw::c_char;
use std::os::unix::ffi::OsStrExt;
use std::{ptr, slice};

use crate::{library, log, sys, Code, Error, Result};

pub(crate) type ErrorOut = *mut sys::kvsafe_error;

pub(crate) fn call(function: impl FnOnce(ErrorOut) -> sys::kvsafe_code) -> Result<()> {
    if log::is_in_sink() {
        return Err(Error::new(Code::INVALID_STATE, log::CALLED_FROM_SINK));
    }
    library::check_version()?;
    let mut error = sys::kvsafe_error::default();
    match function(&mut error) {
        sys::KVSAFE_OK => Ok(()),
        code => Err(failure(code, error.retryable, &error.message)),
    }
}

pub(crate) fn failure(code: sys::kvsafe_code, retryable: u32, message: &[c_char]) -> Error {
    Error { code: Code(code), retryable: retryable != 0, message: string(message) }
}

/// For a function that stores one value.
pub(crate) fn get<T: Default>(
    function: impl FnOnce(*mut T, ErrorOut) -> sys::kvsafe_code,
) -> Result<T> {
    let mut value = T::default();
    call(|error| function(&mut value, error))?;
    Ok(value)
}

/// For a function that takes a buffer, its capacity and a place for the count.
pub(crate) fn get_array<T: Clone + Default>(
    likely_count: usize,
    mut function: impl FnMut(*mut T, usize, *mut usize, ErrorOut) -> sys::kvsafe_code,
) -> Result<Vec<T>> {
    let mut values = vec![T::default(); likely_count];
    loop {
        let mut count = 0;
        match call(|error| function(values.as_mut_ptr(), values.len(), &mut count, error)) {
            Ok(()) => {
                values.truncate(count);
                values.shrink_to_fit();
                return Ok(values);
            }
            Err(error) if error.code == Code::BUFFER_TOO_SMALL && count > values.len() => {
                values.resize(count, T::default());
            }
            Err(error) => return Err(error),
        }
    }
}

/// The same, for text.
pub(crate) fn get_text(
    likely_size: usize,
    function: impl FnMut(*mut c_char, usize, *mut usize, ErrorOut) -> sys::kvsafe_code,
) -> Result<String> {
    Ok(text(&get_array(likely_size, function)?))
}

/// All of `characters`, NULs included.
pub(crate) fn text(characters: &[c_char]) -> String {
    // SAFETY: a c_char is a byte.
    let bytes = unsafe { slice::from_raw_parts(characters.as_ptr().cast(), characters.len()) };
    String::from_utf8_lossy(bytes).into_owned()
}

/// What comes before the first NUL.
pub(crate) fn string(characters: &[c_char]) -> String {
    text(characters.split(|&character| character == 0).next().unwrap_or_default())
}

/// # Safety
/// `string` ends with a NUL, and lives for ever.
pub(crate) unsafe fn static_str(string: *const c_char) -> &'static str {
    unsafe { CStr::from_ptr(string) }.to_str().unwrap_or("unknown")
}

/// # Safety
/// As for [`slice::from_raw_parts`], but an empty array may be null.
pub(crate) unsafe fn array<'a, T>(first: *const T, count: usize) -> &'a [T] {
    if count == 0 {
        return &[];
    }
    unsafe { slice::from_raw_parts(first, count) }
}

/// # Safety
/// `first` starts an array of more than `index` structs, `stride` bytes apart, that lives for `'a`.
pub(crate) unsafe fn element<'a, T>(first: *const T, stride: usize, index: usize) -> &'a T {
    unsafe { &*first.cast::<u8>().add(index * stride).cast() }
}

/// A string for the library, or null. Keep it in a variable until the call has returned.
#[derive(Default)]
pub(crate) struct Argument(Option<CString>);

impl Argument {
    pub(crate) fn new(name: &str, value: impl AsRef<OsStr>) -> Result<Self> {
        match CString::new(value.as_ref().as_bytes()) {
            Ok(string) => Ok(Self(Some(string))),
            Err(_) => Err(Error::invalid(format!("{name} contains a NUL"))),
        }
    }

    pub(crate) fn optional(name: &str, value: Option<impl AsRef<OsStr>>) -> Result<Self> {
        value.map_or(Ok(Self(None)), |value| Self::new(name, value))
    }

    /// A failure must be reported, whatever its message holds.
    pub(crate) fn message(message: &str) -> Self {
        Self(CString::new(message.replace('\0', "\u{fffd}")).ok())
    }

    pub(crate) fn as_ptr(&self) -> *const c_char {
        self.0.as_ref().map_or(ptr::null(), |string| string.as_ptr())
    }
}

/// Runs the host's code for the library, and gives `None` if it panics.
pub(crate) fn contain_panic<T>(body: impl FnOnce() -> T) -> Option<T> {
    use std::panic::{catch_unwind, AssertUnwindSafe};

    let payload = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(value) => return Some(value),
        Err(payload) => payload,
    };
    // Dropping a panic's payload can panic too.
    std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
    None
}
