//! The bytes of a message's tensors. Small payloads follow the message on the socket, and large ones use shared memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use memmap2::MmapOptions;
use nereid_status::{Error, Result};
use nereid_tensor::{Bytes, Tensor};
use serde::{Deserialize, Serialize};

const ALIGNMENT: usize = 64;

/// The largest payload sent on the socket. Up to this size, copying costs less than creating and mapping a file.
pub(crate) const MAX_INLINE_BYTES: usize = 128 << 10;

/// A tensor whose data lies in its message's payload.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct PayloadTensorHeader {
    name: Arc<str>,
    datatype: String,
    shape: Vec<usize>,
    offset: usize,
    size: usize,
}

impl PayloadTensorHeader {
    pub(crate) fn unpack<Name: for<'a> From<&'a str>>(&self, payload: &Bytes) -> Result<(Name, Tensor)> {
        let end = self.offset.checked_add(self.size).filter(|&end| end <= payload.len());
        let data = end.map(|end| payload.slice(self.offset..end));
        let tensor = data
            .ok_or_else(|| Error::internal("its data is cut off"))
            .and_then(|data| Tensor::new(self.datatype.parse()?, &self.shape[..], data));
        Ok((Name::from(&self.name), tensor.map_err(|error| error.about(format!("tensor '{}'", self.name)))?))
    }
}

#[derive(Default)]
pub(crate) struct OutgoingPayload {
    pieces: Vec<(usize, Bytes)>,
    size: usize,
}

impl OutgoingPayload {
    pub(crate) fn pack<Name: Clone + Into<Arc<str>>>(
        &mut self,
        tensors: &[(Name, Tensor)],
    ) -> Vec<PayloadTensorHeader> {
        let pack = |(name, tensor): &(Name, Tensor)| {
            let offset = self.size.next_multiple_of(ALIGNMENT);
            let size = tensor.data().len();
            self.pieces.push((offset, tensor.data().clone()));
            self.size = offset + size;
            let datatype = tensor.datatype().name().into();
            let shape = tensor.shape().into();
            PayloadTensorHeader { name: name.clone().into(), datatype, shape, offset, size }
        };
        tensors.iter().map(pack).collect()
    }

    pub(crate) fn size(&self) -> usize {
        self.size
    }

    pub(crate) fn append_to(&self, frame: &mut Vec<u8>) {
        let start = frame.len();
        for (offset, piece) in &self.pieces {
            frame.resize(start + offset, 0);
            frame.extend_from_slice(piece);
        }
    }

    pub(crate) fn share(&self) -> io::Result<File> {
        let memfd = memfd::create();
        let is_memfd = memfd.is_some();
        let file = memfd.map_or_else(tempfile::tempfile, Ok)?;
        file.set_len(self.size as u64)?;
        self.pieces.iter().try_for_each(|(offset, piece)| file.write_all_at(piece, *offset as u64))?;
        if is_memfd {
            memfd::seal(&file)?;
        }
        Ok(file)
    }
}

/// Reads a payload from shared memory. A sealed file is mapped. Any other is copied, since its sender could change it.
pub(crate) fn read_shared(file: &File, size: usize) -> io::Result<Bytes> {
    let is_sealed = memfd::is_sealed(file);
    if file.metadata()?.len() < size as u64 {
        return Err(io::Error::other("the shared memory is shorter than its message says"));
    }
    if is_sealed {
        // SAFETY: the seals keep every process from writing to the file or shrinking it, and it is long enough.
        return unsafe { MmapOptions::new().len(size).map_copy_read_only(file) }.map(Bytes::from_owner);
    }
    let mut data = vec![0; size];
    file.read_exact_at(&mut data, 0)?;
    Ok(data.into())
}

/// Anonymous shared memory. Unlike `/dev/shm`, which containers keep small, it is limited only by available memory.
#[cfg(target_os = "linux")]
mod memfd {
    use std::fs::File;

    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, memfd_create};

    const SEALS: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW).union(SealFlags::WRITE);

    pub(super) fn create() -> Option<File> {
        memfd_create("nereid-tensors", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).ok().map(File::from)
    }

    pub(super) fn seal(file: &File) -> std::io::Result<()> {
        Ok(fcntl_add_seals(file, SEALS)?)
    }

    pub(super) fn is_sealed(file: &File) -> bool {
        fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SEALS))
    }
}

#[cfg(not(target_os = "linux"))]
mod memfd {
    use std::fs::File;

    pub(super) fn create() -> Option<File> {
        None
    }

    pub(super) fn seal(_: &File) -> std::io::Result<()> {
        Ok(())
    }

    pub(super) fn is_sealed(_: &File) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_without_seals_is_copied() {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(b"before", 0).unwrap();
        let data = read_shared(&file, 6).unwrap();
        file.write_all_at(b"after!", 0).unwrap();
        assert_eq!(data, &b"before"[..]);
        assert!(read_shared(&file, 7).is_err());
    }

    #[test]
    fn a_tensor_outside_its_payload_is_refused() {
        let packed = |offset| PayloadTensorHeader {
            name: "x".into(),
            datatype: "UINT8".into(),
            shape: vec![2],
            offset,
            size: 2,
        };
        let unpack = |offset| packed(offset).unpack::<String>(&Bytes::from_static(b"abc"));
        assert_eq!(unpack(1).unwrap().1.data(), &b"bc"[..]);
        assert!(unpack(2).is_err() && unpack(usize::MAX).is_err());
    }
}
