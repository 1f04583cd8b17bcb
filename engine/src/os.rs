//! Settings of the whole process, which only a program may make.
#![allow(unsafe_code)]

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
