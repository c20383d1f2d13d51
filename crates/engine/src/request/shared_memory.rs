//! Shared memory regions that clients register, and in which their requests can place inputs and outputs.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nereid_cuda::{GpuRegistry, ImportedIpcMemory};
use nereid_status::{Error, ErrorCode, Result};
use nereid_tensor::Tensor;
use nereid_wire::{SharedMemoryInput, SharedMemoryRange};
use parking_lot::RwLock;

use crate::activity::{ActivityCounter, ActivityGuard};

#[derive(Clone, Debug)]
pub struct RegionInfo {
    pub name: String,
    pub byte_size: usize,
    pub source: RegionSource,
}

#[derive(Clone, Debug)]
pub enum RegionSource {
    System { key: String, offset: usize },
    Cuda { gpu: u32, ipc_handle: Vec<u8> },
}

struct RegisteredRegion {
    info: RegionInfo,
    memory: RegionMemory,
    /// Lets `unregister` wait for the region to be dropped. It comes after `memory`, so that it is dropped later.
    open: ActivityGuard,
}

enum RegionMemory {
    /// POSIX shared memory. It is read and written through its descriptor, since a mapping would crash the server if
    /// the client shrank the object.
    System {
        file: File,
        offset: usize,
    },
    Cuda(ImportedIpcMemory),
}

/// The registered shared memory regions. System and CUDA regions share one set of names, and a region stays open while
/// a request uses it.
#[derive(Default)]
pub struct SharedMemoryRegions(RwLock<BTreeMap<String, Arc<RegisteredRegion>>>);

impl SharedMemoryRegions {
    pub fn register(&self, info: RegionInfo, gpus: &GpuRegistry) -> Result<()> {
        let subject = format!("shared memory region '{:.200}'", info.name);
        let taken =
            || Error::new(ErrorCode::AlreadyExists, format!("{subject} already in manager; unregister it first"));
        if self.0.read().contains_key(&info.name) {
            return Err(taken());
        }
        let memory = open(&info, gpus).map_err(|error| error.about(format!("failed to register {subject}")))?;
        match self.0.write().entry(info.name.clone()) {
            Entry::Vacant(slot) => {
                slot.insert(Arc::new(RegisteredRegion { info, memory, open: ActivityCounter::default().begin() }));
            }
            Entry::Occupied(_) => return Err(taken()),
        }
        Ok(())
    }

    /// Unregisters regions and waits until no request uses them, since the client may then free the memory.
    pub fn unregister(&self, names: &[String]) {
        let regions: Vec<_> = names.iter().filter_map(|name| self.0.write().remove(name)).collect();
        let uses: Vec<_> = regions.into_iter().map(|region| region.open.activity()).collect();
        uses.iter().for_each(ActivityCounter::wait_until_idle);
    }

    /// Whether reading these inputs could block a front end: they are large, or on a GPU that may be busy with another
    /// request's copy.
    pub(crate) fn is_slow_to_read(&self, inputs: &[SharedMemoryInput], max_inline_bytes: usize) -> bool {
        let windows = || inputs.iter().map(|input| &input.window);
        let is_on_gpu =
            |name| self.0.read().get(name).is_some_and(|region| matches!(region.memory, RegionMemory::Cuda(_)));
        windows().fold(0, |sum, window| window.byte_size.saturating_add(sum)) > max_inline_bytes
            || windows().any(|window| is_on_gpu(&window.region))
    }

    pub fn list(&self) -> Vec<RegionInfo> {
        self.0.read().values().map(|region| region.info.clone()).collect()
    }

    pub(crate) fn clear(&self) {
        self.0.write().clear();
    }

    /// Copies an input out of shared memory, since the client could change that memory while the model runs.
    pub(crate) fn read(&self, input: SharedMemoryInput) -> Result<(String, Tensor)> {
        let SharedMemoryInput { name, datatype, shape, window } = input;
        let data = self.resolve_range(&window)?.read();
        let tensor = data.and_then(|data| Tensor::new(datatype, shape, data));
        let tensor = tensor.map_err(|error| error.about(format!("input '{name:.200}'")))?;
        Ok((name, tensor))
    }

    pub(crate) fn resolve_range(
        &self,
        SharedMemoryRange { region: name, offset, byte_size }: &SharedMemoryRange,
    ) -> Result<RegionRange> {
        let unknown = || Error::new(ErrorCode::NotFound, format!("Unable to find shared memory region: '{name:.200}'"));
        let region = self.0.read().get(name).cloned().ok_or_else(unknown)?;
        check_range(*offset, *byte_size, region.info.byte_size)
            .map_err(|error| error.about(format!("shared memory region '{name}'")))?;
        Ok(RegionRange { region, offset: *offset, byte_size: *byte_size })
    }
}

fn open(info: &RegionInfo, gpus: &GpuRegistry) -> Result<RegionMemory> {
    match &info.source {
        RegionSource::System { key, offset } => {
            let opened = open_object(key).and_then(|file| Ok((file.metadata()?.len(), file)));
            let (size, file) = opened.map_err(|cause| {
                let fix = "the client must create it first, as the same user, and share /dev/shm with the server";
                Error::invalid(format!("Unable to open shared memory region: '{key:.200}': {cause}; {fix}"))
            })?;
            check_range(*offset, info.byte_size, size as usize)?;
            Ok(RegionMemory::System { file, offset: *offset })
        }
        RegionSource::Cuda { gpu, ipc_handle } => {
            let memory = gpus.open_ipc_memory(*gpu, ipc_handle)?;
            check_range(0, info.byte_size, memory.size())?;
            Ok(RegionMemory::Cuda(memory))
        }
    }
}

fn open_object(key: &str) -> io::Result<File> {
    // A Triton server on the same host keeps its Python models' state under this prefix.
    if key.trim_start_matches('/').starts_with("triton_python_backend_shm_region_") {
        return Err(io::Error::other("that prefix is reserved"));
    }
    let key = CString::new(key)?;
    // SAFETY: the key is a C string, and a new descriptor has no other owner.
    unsafe {
        match libc::shm_open(key.as_ptr(), libc::O_RDWR, 0) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(File::from_raw_fd(descriptor)),
        }
    }
}

fn check_range(offset: usize, length: usize, size: usize) -> Result<()> {
    if offset.checked_add(length).is_some_and(|end| end <= size) {
        return Ok(());
    }
    Err(Error::invalid(format!("{length} bytes from offset {offset} lie outside its {size} bytes")))
}

/// A byte range that was checked to lie within its shared memory region. It keeps the region open.
#[derive(Clone)]
pub(crate) struct RegionRange {
    region: Arc<RegisteredRegion>,
    offset: usize,
    byte_size: usize,
}

impl RegionRange {
    fn read(&self) -> Result<Vec<u8>> {
        let mut data = vec![0; self.byte_size];
        match &self.region.memory {
            RegionMemory::System { file, offset } => {
                file.read_exact_at(&mut data, (offset + self.offset) as u64).map_err(|cause| self.broken(&cause))
            }
            RegionMemory::Cuda(memory) => memory.read(self.offset, &mut data),
        }?;
        Ok(data)
    }

    pub(crate) fn write(&self, output: &str, data: &[u8]) -> Result<()> {
        if data.len() > self.byte_size {
            return Err(Error::invalid(format!(
                "shared memory size specified with the request for output '{output}' ({} bytes) \
                 should be at least {} bytes to hold the results",
                self.byte_size,
                data.len()
            )));
        }
        match &self.region.memory {
            RegionMemory::System { file, offset } => {
                file.write_all_at(data, (offset + self.offset) as u64).map_err(|cause| self.broken(&cause))
            }
            RegionMemory::Cuda(memory) => memory.write(self.offset, data),
        }
    }

    fn broken(&self, cause: &io::Error) -> Error {
        let name = &self.region.info.name;
        Error::invalid(format!("shared memory region '{name}' has shrunk, or /dev/shm is full: {cause}"))
    }
}
