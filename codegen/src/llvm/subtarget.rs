//! The Rust side of `subtarget.cpp`.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};

use super::architecture::Architecture;

unsafe extern "C" {
    fn daphne_list_subtarget(
        triple: *const c_char,
        cpu: *const c_char,
        features: *const c_char,
        report: unsafe extern "C" fn(*mut c_void, *const c_char),
        list: *mut c_void,
    );
}

pub fn cpus(architecture: Architecture) -> Vec<String> {
    list(architecture, "", "")
}

/// With all that they imply. `cpu` must be one of [`cpus`], or LLVM prints a warning.
pub fn features(architecture: Architecture, cpu: &str, changes: &str) -> Vec<String> {
    list(architecture, cpu, changes)
}

fn list(architecture: Architecture, cpu: &str, changes: &str) -> Vec<String> {
    unsafe extern "C" fn push(list: *mut c_void, name: *const c_char) {
        // SAFETY: the list is the one below, and the name ends in a zero.
        unsafe { (*list.cast::<Vec<String>>()).push(CStr::from_ptr(name).to_string_lossy().into_owned()) }
    }
    architecture.initialise();
    let [triple, cpu, changes] =
        [architecture.triple(), cpu, changes].map(|text| CString::new(text).expect("LLVM's names hold no zero"));
    let mut names: Vec<String> = Vec::new();
    // SAFETY: the strings and the list outlive the call, which keeps none of them.
    unsafe { daphne_list_subtarget(triple.as_ptr(), cpu.as_ptr(), changes.as_ptr(), push, (&raw mut names).cast()) };
    names
}
