//! The test harness: one GPU instance, and the batches that tests send it.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use nereid_backend::{Batch, BatchInputParts, BatchOutput, BatchResultSender, Instance, LogCallback, LogSeverity};
use nereid_cuda::{GpuInstanceOptions, InstanceGpuResources, OpenedGpu, PipelinedInstance};
use nereid_status::Result;
use nereid_tensor::{DataType, Tensor};
use parking_lot::{Mutex, MutexGuard};

use crate::gpu::{self, TIMEOUT, count};

pub(crate) const ROW: usize = 512;
pub(crate) const MIB: usize = 1 << 20;

/// A test's exclusive use of the simulated GPU, whose counters and capture lock are process-wide. On drop it asserts
/// that nothing has leaked, and that CUDA was not misused.
pub(crate) struct ExclusiveGpu {
    _only: MutexGuard<'static, ()>,
}

impl ExclusiveGpu {
    pub(crate) fn take() -> Self {
        static GPU: Mutex<()> = Mutex::new(());
        let only = GPU.lock();
        let totals =
            [c"allocations", c"refused_allocations", c"frees", c"copies_in", c"copies_out", c"pageable_copies"];
        let more = [c"kernels", c"graph_launches", c"misuses", c"memory_limit", c"ignore_waits"];
        totals.into_iter().chain(more).for_each(|name| gpu::set(name, 0));
        Self { _only: only }
    }
}

impl Drop for ExclusiveGpu {
    fn drop(&mut self) {
        if !thread::panicking() {
            for name in [c"device_bytes", c"pinned_bytes", c"events", c"graphs", c"misuses"] {
                assert_eq!(count(name), 0, "{name:?}");
            }
        }
    }
}

/// The byte sizes of a test's pools and graph budget.
pub(crate) struct Sizes {
    pub(crate) pinned: usize,
    pub(crate) on_device: usize,
    pub(crate) graphs: usize,
}

pub(crate) const AMPLE: Sizes = Sizes { pinned: MIB, on_device: MIB, graphs: 1024 * MIB };

/// One pipelined instance on the simulated GPU.
pub(crate) struct Harness {
    pub(crate) gpu: OpenedGpu,
    pub(crate) pipeline: PipelinedInstance,
    /// The warnings, and the reasons for running without graphs.
    pub(crate) notices: Receiver<String>,
    pub(crate) may_stay: Vec<usize>,
    pub(crate) is_warmup: bool,
}

impl Harness {
    pub(crate) fn new(
        sizes: Sizes,
        start: impl FnOnce(Arc<InstanceGpuResources>) -> Result<PipelinedInstance>,
    ) -> Self {
        let (notify, notices) = mpsc::channel();
        let no_graphs = Arc::new(move |text: &str| drop(notify.send(text.to_owned())));
        let warn = Arc::clone(&no_graphs);
        let log: LogCallback = Arc::new(move |level, text| {
            if level != LogSeverity::Verbose {
                warn(text);
            }
        });
        let gpu = gpu::open(sizes.pinned, sizes.on_device, Arc::clone(&log));
        let resources = InstanceGpuResources::new(
            gpu.clone(),
            GpuInstanceOptions { busy_wait: false, graph_bytes: sizes.graphs, no_graphs, log },
        );
        Self { gpu, pipeline: start(resources.unwrap()).unwrap(), notices, may_stay: Vec::new(), is_warmup: false }
    }

    /// Submits one request per value, each a row of that value.
    pub(crate) fn submit(&mut self, values: &[u8]) -> PendingOutput {
        let mut rows = values.iter().map(|&value| row(value));
        let mut input = BatchInputParts::new(&rows.next().unwrap());
        rows.for_each(|row| input.push(&row));
        self.submit_input(input)
    }

    pub(crate) fn submit_input(&mut self, input: BatchInputParts) -> PendingOutput {
        let (send, answer) = mpsc::channel();
        let report = move |result: Result<BatchOutput>| {
            drop(send.send(result.map(|mut executed| executed.outputs.remove(0).unwrap())));
        };
        let batch = Batch {
            inputs: vec![Some(input)],
            wanted: vec![true],
            may_stay: self.may_stay.clone(),
            is_warmup: self.is_warmup,
            ..Batch::default()
        };
        self.pipeline.submit(batch, BatchResultSender::new(report));
        PendingOutput(answer)
    }
}

impl Drop for Harness {
    /// A failed test must not leave the pipeline waiting for work that it held back.
    fn drop(&mut self) {
        [c"hold_kernels", c"hold_copies_out", c"hold_captures"].into_iter().for_each(|name| gpu::set(name, 0));
    }
}

pub(crate) fn row(value: u8) -> Tensor {
    Tensor::new(DataType::Uint8, &[1, ROW][..], vec![value; ROW]).unwrap()
}

/// The output of a submitted batch, which may not have finished yet.
pub(crate) struct PendingOutput(pub(crate) Receiver<Result<Tensor>>);

impl PendingOutput {
    pub(crate) fn get(self) -> Result<Tensor> {
        self.0.recv_timeout(TIMEOUT).unwrap()
    }

    pub(crate) fn has_rows_of(self, values: &[u8]) -> bool {
        self.get().unwrap().data() == &values.iter().flat_map(|&value| [value; ROW]).collect::<Vec<_>>()
    }

    #[track_caller]
    pub(crate) fn expect_rows_of(self, values: &[u8]) {
        assert!(self.has_rows_of(values), "the answer is not rows of {values:?}");
    }
}
