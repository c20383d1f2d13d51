use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// An exclusive lock on a file, which ends with its holder, however that dies. The holder may remove the file.
pub struct Lock {
    _file: File,
}

impl Lock {
    /// `None` if it is held, by this process or another. The file is made if need be.
    pub fn try_take(path: &Path) -> io::Result<Option<Self>> {
        let file = File::options().append(true).create(true).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        // The last holder may have removed it since it was opened.
        let inode = file.metadata()?.ino();
        Ok(fs::metadata(path).is_ok_and(|now| now.ino() == inode).then_some(Self { _file: file }))
    }
}
