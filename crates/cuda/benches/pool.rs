//! The cost of taking a block from a pool and giving it back, as the blocks in use grow. No GPU is needed.

use std::sync::Arc;

use criterion::{Criterion, criterion_group, criterion_main};

#[expect(clippy::unwrap_used, dead_code, reason = "it is written for the tests")]
#[path = "../tests/simulated/gpu.rs"]
mod gpu;

const CAPACITY: usize = 256 << 20;

fn allocate_and_free(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("pool");
    for in_use in [3, 64, 1024] {
        let pool = gpu::open(CAPACITY, 0, Arc::new(|_, _| {})).pinned;
        // Blocks of varied sizes are freed out of order, so that the free space fragments.
        let mut sizes = (1..=61).map(|step| step * 37 % 61 * 1024).cycle();
        let mut take = || pool.take(sizes.next().expect("they cycle")).expect("the pool has room");
        let mut blocks: Vec<_> = (0..in_use).map(|_| take()).collect();
        let mut round = 0;
        group.bench_function(format!("{in_use} blocks in use"), |bench| {
            bench.iter(|| {
                round = (round + 7) % in_use;
                blocks[round] = take();
            });
        });
    }
    group.finish();
}

criterion_group!(benches, allocate_and_free);
criterion_main!(benches);
