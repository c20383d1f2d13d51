use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// An exclusive file lock, released on drop or when its process dies. The holder may remove the file.
pub struct ExclusiveFileLock {
    _file: File,
}

impl ExclusiveFileLock {
    /// Takes the lock, creating the file if need be. `None` if this process or another already holds it.
    pub fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let file = File::options().append(true).create(true).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        // The previous holder may have removed the file since we opened it, and a lock on a removed file excludes
        // nobody.
        let inode = file.metadata()?.ino();
        Ok(fs::metadata(path).is_ok_and(|now| now.ino() == inode).then_some(Self { _file: file }))
    }
}
