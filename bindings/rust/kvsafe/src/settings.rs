//! What the builders share.

use std::ops::{BitAnd, BitOr, Not};
use std::time::Duration;

use crate::{Error, Result};

/// The numbers in one of the ABI's structs. Its pointers stay null: set them in a copy.
///
/// To the ABI, zero means the default, which is often no limit at all. A caller who asks for zero
/// means nothing of the kind, and so gets an error.
#[derive(Clone, Debug, Default)]
pub(crate) struct Settings<T> {
    pub(crate) raw: T,
    zero: Vec<&'static str>,
}

// SAFETY: only the null pointers keep the ABI's structs from being Send and Sync.
unsafe impl<T> Send for Settings<T> {}
unsafe impl<T> Sync for Settings<T> {}

impl<T: Copy> Settings<T> {
    pub(crate) fn get(&self) -> Result<T> {
        match self.zero.first() {
            Some(name) => Err(is_zero(name)),
            None => Ok(self.raw),
        }
    }

    pub(crate) fn any<R>(&mut self, _name: &'static str, value: impl Into<R>) -> R {
        value.into()
    }

    pub(crate) fn nonzero<R: Default + PartialEq>(&mut self, name: &'static str, value: R) -> R {
        self.zero.retain(|&other| other != name);
        if value == R::default() {
            self.zero.push(name);
        }
        value
    }

    pub(crate) fn duration(&mut self, _name: &'static str, value: Duration) -> u64 {
        milliseconds(value).max(1)
    }
}

/// The same rule for an argument.
pub(crate) fn optional(name: &str, value: Option<u64>) -> Result<u64> {
    match value {
        Some(0) => Err(is_zero(name)),
        _ => Ok(value.unwrap_or(0)),
    }
}

fn is_zero(name: &str) -> Error {
    Error::invalid(format!("{name} is 0; leave it out for the default"))
}

pub(crate) fn set_flag<T>(flags: &mut T, flag: T, is_set: bool)
where
    T: Copy + BitAnd<Output = T> + BitOr<Output = T> + Not<Output = T>,
{
    *flags = if is_set { *flags | flag } else { *flags & !flag };
}

/// Rounds up, and stops at about 49 days.
pub(crate) fn milliseconds(duration: Duration) -> u64 {
    ((duration.as_nanos() + 999_999) / 1_000_000).min(u32::MAX.into()) as u64
}

/// Defines methods for a builder's `settings`, each as `RULE NAME [as FIELD]: TYPE`. A rule is a
/// method of [`Settings`].
macro_rules! setters {
    ($($(#[$doc:meta])* $rule:ident $name:ident $(as $field:ident)?: $type:ty,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            let value = self.settings.$rule(stringify!($name), $name);
            setters!(@field self.settings.raw, $($field)? $name) = value;
            self
        }
    )*};
    (@field $raw:expr, $field:ident $($_name:ident)?) => {
        $raw.$field
    };
}

pub(crate) use setters;
