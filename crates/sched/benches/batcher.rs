//! The cost of queueing a request and batching it, as the backlog and the number of shapes grow.

use std::time::Instant;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use nereid_sched::{BatchPolicy, BatchPoll, DynamicBatcher, RequestBatchingInfo};

fn push_and_poll(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("batcher");
    for (backlog, shapes) in [(64, 1), (64, 16), (10_000, 1), (10_000, 500)] {
        let mut batcher = DynamicBatcher::new(BatchPolicy { max_batch_size: 32, ..BatchPolicy::default() });
        let now = Instant::now();
        group.throughput(Throughput::Elements(backlog));
        group.bench_function(format!("{backlog} requests of {shapes} shapes"), |bench| {
            bench.iter(|| {
                for index in 0..backlog {
                    let offer = RequestBatchingInfo::one_row(index % shapes);
                    batcher.push(now, offer, index).expect("the queue has no limit");
                }
                while let BatchPoll::Run(_) = batcher.poll(now) {}
            });
        });
    }
    group.finish();
}

criterion_group!(benches, push_and_poll);
criterion_main!(benches);
