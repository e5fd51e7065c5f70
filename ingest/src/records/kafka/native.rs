//! Ownership of librdkafka's objects, for the calls that the `rdkafka` crate does not wrap.

use std::ffi::{CStr, CString, c_char};
use std::ptr::NonNull;

use moulin_types::{Error, Result};

/// An object, and the function that destroys it.
pub(super) struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// # Safety
    /// Nothing else may destroy the object, and its client must outlive the result.
    pub unsafe fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(object).map(|object| Self(object, destroy))
    }

    pub fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        unsafe { (self.1)(self.get()) }
    }
}

pub(super) fn not_made() -> Error {
    Error::internal("librdkafka did not make an object")
}

pub(super) fn c_text(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::invalid("A Kafka name or token holds a NUL character."))
}

/// # Safety
/// `text` is null or ends in NUL.
pub(super) unsafe fn text(text: *const c_char) -> String {
    // SAFETY: promised by the caller.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    text.unwrap_or_default().to_string_lossy().into_owned()
}

/// `None` for a null pointer.
///
/// # Safety
/// Any other points to `len` elements that stay for `'a`.
pub(super) unsafe fn slice<'a, T>(first: *const T, len: usize) -> Option<&'a [T]> {
    // SAFETY: promised by the caller.
    (!first.is_null()).then(|| unsafe { std::slice::from_raw_parts(first, len) })
}
