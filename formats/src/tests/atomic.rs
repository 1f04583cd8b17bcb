//! A write is complete, or changes nothing.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::write_atomically;

#[test]
fn a_write_keeps_links_and_permissions_and_a_failed_one_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let [file, link, plain, fresh] = ["file", "link", "plain", "fresh"].map(|name| folder.path().join(name));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    fs::write(&file, "old").and_then(|()| fs::set_permissions(&file, fs::Permissions::from_mode(0o660))).unwrap();
    symlink("file", &link).unwrap();

    write_atomically(&link, |out| out.write_all(b"half").and(Err(io::ErrorKind::StorageFull.into()))).unwrap_err();
    assert_eq!((fs::read(&file).unwrap(), fs::read_dir(folder.path()).unwrap().count()), (b"old".to_vec(), 2));
    write_atomically(&link, |out| out.write_all(b"new")).unwrap();
    assert_eq!((fs::read(&file).unwrap(), link.is_symlink(), mode(&file)), (b"new".to_vec(), true, 0o660));

    fs::write(&plain, "").unwrap();
    write_atomically(&fresh, |_| Ok(())).unwrap();
    assert_eq!(mode(&fresh), mode(&plain));
}

#[test]
fn a_file_that_is_being_written_has_no_name_for_a_signal_to_leave_behind() {
    use std::os::unix::fs::OpenOptionsExt;

    let folder = tempfile::tempdir().unwrap();
    let can_be_nameless = File::options().write(true).custom_flags(libc::O_TMPFILE).open(folder.path()).is_ok();
    let names = || fs::read_dir(folder.path()).unwrap().count();
    write_atomically(&folder.path().join("file"), |out| write!(out, "{}", names())).unwrap();
    let meanwhile = fs::read_to_string(folder.path().join("file")).unwrap();
    assert_eq!((meanwhile.as_str(), names()), (if can_be_nameless { "0" } else { "1" }, 1));
}
