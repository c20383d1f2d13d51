//! Registers clients' shared memory.

use napi::Env;
use napi::bindgen_prelude::Uint8ArraySlice;
use napi_derive::napi;
use nereid_engine::{RegionInfo, RegionSource};

use crate::failure::thrown;
use crate::handle::EngineHandle;
use crate::ticket::AsyncCallTicket;

/// A shared memory region. A system region has a `key` and an `offset`, and a CUDA region a `gpu`.
#[napi(object)]
pub struct SharedMemoryRegion {
    pub name: String,
    pub byte_size: f64,
    pub key: Option<String>,
    pub offset: Option<f64>,
    pub gpu: Option<u32>,
}

impl From<RegionInfo> for SharedMemoryRegion {
    fn from(RegionInfo { name, byte_size, source }: RegionInfo) -> Self {
        let (key, offset, gpu) = match source {
            RegionSource::System { key, offset } => (Some(key), Some(offset as f64), None),
            RegionSource::Cuda { gpu, .. } => (None, None, Some(gpu)),
        };
        Self { name, byte_size: byte_size as f64, key, offset, gpu }
    }
}

#[napi]
impl EngineHandle {
    /// Registers a region. `ipcHandle` is for a CUDA region, and is copied.
    #[napi(catch_unwind, ts_args_type = "region: SharedMemoryRegion, ipcHandle?: Uint8Array")]
    pub fn register_region(
        &mut self,
        region: SharedMemoryRegion,
        ipc_handle: Option<Uint8ArraySlice>,
    ) -> AsyncCallTicket<()> {
        let source = match region.gpu {
            Some(gpu) => RegionSource::Cuda { gpu, ipc_handle: ipc_handle.map(|b| b.to_vec()).unwrap_or_default() },
            None => RegionSource::System {
                key: region.key.unwrap_or_default(),
                offset: region.offset.unwrap_or_default() as usize,
            },
        };
        let info = RegionInfo { name: region.name, byte_size: region.byte_size as usize, source };
        self.spawn(move |engine| engine.shared.regions.register(info, &engine.gpus))
    }

    /// Unregisters regions. It runs off the event loop, since closing a CUDA region waits for its device.
    #[napi(catch_unwind)]
    pub fn unregister_regions(&mut self, names: Vec<String>) -> AsyncCallTicket<()> {
        self.spawn(move |engine| {
            engine.shared.regions.unregister(&names);
            Ok(())
        })
    }

    #[napi(catch_unwind)]
    pub fn regions(&self, env: &Env) -> napi::Result<Vec<SharedMemoryRegion>> {
        Ok(self
            .engine()
            .map_err(thrown(env))?
            .shared
            .regions
            .list()
            .into_iter()
            .map(SharedMemoryRegion::from)
            .collect())
    }
}
