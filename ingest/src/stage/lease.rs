//! Asks the kernel whether any process has a file open for writing.

use std::fs::File;

use super::files::Writer;

/// Linux refuses a read lease on a file that is open for writing. It answers only the file's owner and
/// holders of CAP_LEASE, and knows only of writers on this machine.
#[cfg(target_os = "linux")]
pub(super) fn writer(file: &File) -> Writer {
    use std::os::fd::AsRawFd;

    const F_SETSIG: libc::c_int = 10;
    // From statfs(2): ext2 to ext4, XFS, Btrfs, tmpfs, overlayfs, F2FS, ZFS and bcachefs.
    const LOCAL_FILE_SYSTEMS: [u32; 8] =
        [0xEF53, 0x5846_5342, 0x9123_683E, 0x0102_1994, 0x794C_7630, 0xF2F5_2010, 0x2FC1_2FC1, 0xCA45_1A4E];

    if !rustix::fs::fstatfs(file).is_ok_and(|system| LOCAL_FILE_SYSTEMS.contains(&(system.f_type as u32))) {
        return Writer::Unknown;
    }
    let control = |command: libc::c_int, argument: libc::c_int| {
        // SAFETY: the descriptor is open for as long as `file` is borrowed, and both commands take an int.
        match unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } {
            -1 => Err(std::io::Error::last_os_error().kind()),
            _ => Ok(()),
        }
    };
    // A writer that arrives during the lease raises a signal. SIGIO, the default, would end the process,
    // whereas SIGURG is ignored.
    match control(F_SETSIG, libc::SIGURG).and_then(|()| control(libc::F_SETLEASE, libc::F_RDLCK)) {
        Ok(()) => control(libc::F_SETLEASE, libc::F_UNLCK).map_or(Writer::Unknown, |()| Writer::Absent),
        Err(std::io::ErrorKind::WouldBlock) => Writer::Present,
        Err(_) => Writer::Unknown,
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn writer(_: &File) -> Writer {
    Writer::Unknown
}
