//! Settings of the whole process, which only a program may make.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

/// Writing past `ulimit -f` is then an error like a full disk, and no signal.
pub fn survive_file_size_limit() {
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

/// Gives standard output to the caller alone. What anything else prints there from now on is dropped.
pub fn take_standard_output() -> io::Result<File> {
    let (own, nowhere) = (io::stdout().as_fd().try_clone_to_owned()?, File::options().write(true).open("/dev/null")?);
    // SAFETY: both descriptors are open, and that of standard output stays so.
    let status = unsafe { libc::dup2(nowhere.as_raw_fd(), libc::STDOUT_FILENO) };
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(own.into()) }
}

/// Unmaps the pages of the program that have been read so far. Those that are needed again come back from the page cache.
///
/// Starting up touches LLVM in many places, and the system maps up to 2 MiB around each.
pub fn release_program_pages() {
    // SAFETY: the callback has the signature that is asked for, and ignores its data.
    unsafe { libc::dl_iterate_phdr(Some(release_first_object), std::ptr::null_mut()) };
}

unsafe extern "C" fn release_first_object(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the loader hands over a valid description, with that many headers. `sysconf` only reads a setting.
    let (base, headers, page) = unsafe {
        let object = &*object;
        let headers = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        (object.dlpi_addr, headers, libc::sysconf(libc::_SC_PAGESIZE) as u64)
    };
    for header in headers.iter().filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_W == 0) {
        let start = base + header.p_vaddr;
        let (first, end) = (start.next_multiple_of(page), (start + header.p_filesz) / page * page);
        // SAFETY: these whole pages are mapped from the file and were never writable, so they read the same afterwards.
        unsafe { libc::madvise(first as *mut c_void, end.saturating_sub(first) as usize, libc::MADV_DONTNEED) };
    }
    1
}
