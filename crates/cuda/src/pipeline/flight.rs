//! One batch's way through the pipeline: [`Flight::stage`], [`Flight::launch`], [`Flight::finish`].

use std::sync::{Arc, Once};
use std::time::{Duration, Instant};
use std::{mem, ptr, slice};

use nereid_backend::{Batch, BatchInput, Completion, Executed, Level, Timings};
use nereid_status::{Result, contain_panic};
use nereid_tensor::{Bytes, DataType, Tensor};

use crate::resident::Resident;
use crate::stream::Event;
use crate::{Address, Block, DeviceTensor, Gpu, Kernel, Lane, Launch, Operand, fatal_error};

pub(super) struct Events {
    copying_in: Event,
    copied_in: Event,
    computing: Event,
    computed: Event,
    copied_out: Event,
}

impl Events {
    pub(super) fn new(lane: &Lane) -> Result<Self> {
        let event = || Event::new(&lane.gpu.device, lane.tuning.busy_wait);
        Ok(Self {
            copying_in: event()?,
            copied_in: event()?,
            computing: event()?,
            computed: event()?,
            copied_out: event()?,
        })
    }
}

/// A flight that fails skips its remaining work but still reaches `finish`, the one place that frees memory.
pub(super) struct Flight {
    status: Result<()>,
    work: Work,
    completion: Completion,
}

struct Work {
    lane: Arc<Lane>,
    events: Events,
    gathering: Duration,
    /// Its parts that are on a device are the far side of copies in.
    batch: Batch,
    inputs: Vec<Option<Operand>>,
    /// The host side of the copies in.
    staged: Vec<Block>,
    outputs: Vec<Option<Operand>>,
    /// The far side of the copies out, in the order of the outputs that are on the device.
    landed: Vec<Landing>,
}

enum Landing {
    Host(Block),
    Device(Resident),
}

/// Part of an input, and where in it that belongs.
struct Piece {
    from: Address,
    offset: usize,
    bytes: usize,
}

impl Flight {
    /// Gathers the batch in pinned memory and queues its copy to the device. If the device is full, `make_room`
    /// waits for the other flights to land.
    pub(super) fn stage(
        lane: Arc<Lane>,
        events: Events,
        batch: Batch,
        completion: Completion,
        make_room: impl FnMut(),
    ) -> Self {
        let mut work = Work {
            lane,
            events,
            gathering: Duration::ZERO,
            batch,
            inputs: Vec::new(),
            staged: Vec::new(),
            outputs: Vec::new(),
            landed: Vec::new(),
        };
        Self { status: contain_panic(|| work.copy_in(make_room)), work, completion }
    }

    /// Queues the model and the copy back.
    pub(super) fn launch(&mut self, kernel: &mut impl Kernel) {
        if self.status.is_ok() {
            self.status = contain_panic(|| self.work.compute(kernel).and_then(|()| self.work.copy_out()));
        }
    }

    /// Waits for the GPU, frees the batch's device memory, hands back the events and reports the result.
    pub(super) fn finish(self, recycle: impl FnOnce(Events)) {
        let Self { status, mut work, completion } = self;
        let result = status.and_then(|()| work.collect());
        if result.is_err() {
            // Some of the work may be queued, and its memory must outlive it.
            work.lane.settle();
            report_fatal_error(&work.lane);
        }
        drop((work.batch, work.inputs, work.staged, work.outputs, work.landed));
        recycle(work.events);
        completion.finish(result);
    }
}

impl Work {
    fn copy_in(&mut self, mut make_room: impl FnMut()) -> Result<()> {
        let started = Instant::now();
        let (gpu, mut pieces) = (&self.lane.gpu, Vec::new());
        for input in &self.batch.inputs {
            self.inputs.push(match input {
                None => None,
                Some(input) if input.datatype() == DataType::Bytes => Some(Operand::Host(input.clone().into_tensor()?)),
                Some(input) => {
                    let byte_size = input.byte_size();
                    let (address, owner) = reserve_input(&self.lane, byte_size, &mut make_room)?;
                    pieces.push(gather(input, gpu, &mut self.staged));
                    let (datatype, shape) = (input.datatype(), input.shape().into());
                    Some(Operand::Device(DeviceTensor { datatype, shape, address, byte_size, owner }))
                }
            });
        }
        self.gathering = started.elapsed();

        let stream = &self.lane.copy_in;
        stream.record(&self.events.copying_in)?;
        for (input, pieces) in on_device(&self.inputs).zip(pieces) {
            for Piece { from, offset, bytes } in pieces {
                // SAFETY: the pieces tile the input, and the flight holds both sides until `finish`.
                unsafe { stream.copy(input.address + offset, from, bytes) }?;
            }
        }
        stream.record(&self.events.copied_in)
    }

    fn compute(&mut self, kernel: &mut impl Kernel) -> Result<()> {
        let stream = &self.lane.compute;
        stream.wait(&self.events.copied_in)?;
        stream.record(&self.events.computing)?;
        let (lane, inputs, copied_in) = (&*self.lane, &self.inputs, &self.events.copied_in);
        let Batch { inputs: ref sources, ref wanted, ref stop, is_warmup, .. } = self.batch;
        self.outputs = kernel.launch(&Launch { lane, inputs, wanted, stop, sources, copied_in, is_warmup })?;
        stream.record(&self.events.computed)
    }

    fn copy_out(&mut self) -> Result<()> {
        let stream = &self.lane.copy_out;
        stream.wait(&self.events.computed)?;
        for (index, output) in self.outputs.iter().enumerate() {
            let Some(Operand::Device(output)) = output else { continue };
            let kept = self.batch.may_stay.contains(&index).then(|| Resident::new(&self.lane, output.byte_size));
            let (address, landing) = match kept.flatten() {
                Some(kept) => (kept.address(), Landing::Device(kept)),
                None => {
                    let block = self.lane.gpu.pinned.take_or_heap(output.byte_size);
                    (block.address(), Landing::Host(block))
                }
            };
            self.landed.push(landing);
            // SAFETY: both sides have this size, and the flight holds them until `finish`.
            unsafe { stream.copy(address, output.address, output.byte_size) }?;
        }
        stream.record(&self.events.copied_out)
    }

    fn collect(&mut self) -> Result<Executed> {
        let events = &self.events;
        events.copied_out.synchronize()?;
        let timings = Timings {
            input: self.gathering + events.copied_in.since(&events.copying_in)?,
            infer: events.computed.since(&events.computing)?,
            output: events.copied_out.since(&events.computed)?,
        };
        let mut landed = mem::take(&mut self.landed).into_iter();
        let mut to_host = |output| match output {
            Operand::Host(tensor) => Ok(tensor),
            Operand::Device(DeviceTensor { datatype, shape, byte_size, .. }) => {
                match landed.next().expect("every device output was copied out") {
                    Landing::Host(block) => {
                        Tensor::new(datatype, shape, Bytes::from_owner(Landed { block, byte_size }))
                    }
                    Landing::Device(kept) => Ok(Tensor::from_device(datatype, shape, kept.into_span())),
                }
            }
        };
        let outputs = self.outputs.drain(..).map(|output| output.map(&mut to_host).transpose());
        Ok(Executed { outputs: outputs.collect::<Result<_>>()?, timings })
    }
}

fn report_fatal_error(lane: &Lane) {
    static REPORTED: Once = Once::new();
    if let Some(error) = fatal_error() {
        let message = format!(
            "GPU {} is unusable until the process restarts, so liveness is now false: {error}",
            lane.gpu.ordinal
        );
        REPORTED.call_once(|| (lane.tuning.log)(Level::Error, &message));
    }
}

fn on_device(operands: &[Option<Operand>]) -> impl Iterator<Item = &DeviceTensor> {
    operands.iter().filter_map(|operand| match operand {
        Some(Operand::Device(tensor)) => Some(tensor),
        _ => None,
    })
}

/// Device memory for an input. It never comes straight from the driver, whose freeing can wait for the whole GPU.
fn reserve_input(lane: &Lane, bytes: usize, mut make_room: impl FnMut()) -> Result<(Address, Arc<dyn Send + Sync>)> {
    if let Some(block) = lane.gpu.memory.take(bytes) {
        return Ok((block.address(), Arc::new(block)));
    }
    let lease = lane.overflow.take(bytes).or_else(|_| {
        make_room();
        lane.overflow.take(bytes)
    })?;
    Ok((lease.address(), Arc::new(lease)))
}

/// Brings the parts that are on the host together in pinned memory, which joins `staged`. Gives the copies to make.
fn gather(input: &BatchInput, gpu: &Gpu, staged: &mut Vec<Block>) -> Vec<Piece> {
    let host_bytes = input.parts().iter().filter(|part| part.on_device().is_none()).map(Tensor::byte_size).sum();
    let block = (host_bytes > 0).then(|| gpu.pinned.take_or_heap(host_bytes));
    let (mut pieces, mut at, mut offset) = (Vec::<Piece>::new(), block.as_ref().map_or(0, Block::address), 0);
    let mut follows_host = false;
    for part in input.parts().iter().filter(|part| part.byte_size() > 0) {
        let (from, bytes) = (part.on_device().map_or(at, |span| span.addresses.start), part.byte_size());
        match pieces.last_mut() {
            // Only host parts are joined: neighbouring addresses on a device may be of two allocations.
            Some(last) if follows_host && part.on_device().is_none() => last.bytes += bytes,
            _ => pieces.push(Piece { from, offset, bytes }),
        }
        follows_host = part.on_device().is_none();
        if follows_host {
            // SAFETY: the block is host memory that nobody else has, as large as these parts together.
            unsafe { ptr::copy_nonoverlapping(part.data().as_ptr(), at as *mut u8, bytes) };
            at += bytes;
        }
        offset += bytes;
    }
    staged.extend(block);
    pieces
}

/// Host memory that a finished copy has filled. Replies are slices of it, and the last one frees it.
struct Landed {
    block: Block,
    byte_size: usize,
}

impl AsRef<[u8]> for Landed {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the copy wrote this many bytes, and nothing writes to the block again.
        unsafe { slice::from_raw_parts(self.block.address() as *const u8, self.byte_size) }
    }
}
