//! Keeps PoCL from miscompiling right code.
//!
//! PoCL stores a vector of conditions that is live across a barrier. The vector combiner of LLVM 15 then reads one
//! of its bits as a byte, and masked stores go missing. No spelling of the source reliably avoids that.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};

use libloading::os::unix::{Library, RTLD_LAZY};

pub(super) const PLATFORM: &str = "Portable Computing Language";

/// Does nothing unless PoCL is loaded and shows its LLVM. Ours is linked statically, and is not affected.
pub(super) fn disable_vector_combiner() {
    type Parse = unsafe extern "C" fn(c_int, *const *const c_char, *const c_char);
    // SAFETY: the library is already loaded, so no initialiser runs.
    let Ok(pocl) = (unsafe { Library::open(Some("libpocl.so.2"), RTLD_LAZY | libc::RTLD_NOLOAD) }) else { return };
    // SAFETY: this is the function's type in LLVM's C interface.
    let Ok(parse) = (unsafe { pocl.get::<Parse>(c"LLVMParseCommandLineOptions") }) else { return };
    let arguments = [c"daphne".as_ptr(), c"-disable-vector-combine".as_ptr()];
    // SAFETY: the strings are static, and nothing is being compiled yet. It ignores an option that it does not know.
    unsafe { parse(arguments.len() as c_int, arguments.as_ptr(), c"".as_ptr()) };
}
