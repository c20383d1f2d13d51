use std::sync::OnceLock;

use nereid_status::{Error, Result};
use nvml_wrapper::Nvml;

/// A GPU's metrics from NVML. One that the device does not report is `None`.
#[derive(Clone, Debug)]
pub struct GpuMetrics {
    /// The share of the time that the GPU was busy, from 0 to 1.
    pub utilization: Option<f64>,
    pub total_bytes: Option<u64>,
    pub used_bytes: Option<u64>,
    pub watts: Option<f64>,
    pub limit_watts: Option<f64>,
    /// The energy used since the driver was loaded.
    pub joules: Option<f64>,
}

/// Reads a GPU's metrics. It takes a UUID, since NVML numbers devices unlike CUDA, and ignores `CUDA_VISIBLE_DEVICES`.
pub fn read_gpu(uuid: &str) -> Result<GpuMetrics> {
    static NVML: OnceLock<Result<Nvml, String>> = OnceLock::new();
    let nvml = NVML.get_or_init(|| Nvml::init().map_err(|error| error.to_string())).as_ref();
    let nvml = nvml.map_err(|cause| Error::unavailable(format!("NVML (libnvidia-ml.so.1) does not load: {cause}")))?;
    let device =
        nvml.device_by_uuid(uuid).map_err(|cause| Error::unavailable(format!("NVML cannot find {uuid}: {cause}")))?;
    let memory = device.memory_info().ok();
    Ok(GpuMetrics {
        utilization: device.utilization_rates().ok().map(|percent| f64::from(percent.gpu) / 100.0),
        total_bytes: memory.as_ref().map(|memory| memory.total),
        used_bytes: memory.as_ref().map(|memory| memory.used),
        watts: device.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1000.0),
        limit_watts: device.power_management_limit().ok().map(|milliwatts| f64::from(milliwatts) / 1000.0),
        joules: device.total_energy_consumption().ok().map(|millijoules| millijoules as f64 / 1000.0),
    })
}
