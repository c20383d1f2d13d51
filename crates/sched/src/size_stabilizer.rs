//! Batch sizes for a runtime that caches compiled code for its last few shapes, and takes as long as tens of runs to
//! compile for a new one.

/// How many consecutive batches must be at least half padding before the size shrinks. By then the padding has cost
/// about as much as recompiling would.
const SHRINK_AFTER_BATCHES: usize = 64;

/// Chooses the size that one instance's batches are padded to, so that it seldom changes. The size grows at once, to a
/// power of two. It shrinks only after a while, unless the runtime can cache every such size.
///
/// `K` is the shape of a row. When that changes the runtime must recompile anyway, so the batch is not padded.
#[derive(Default)]
pub struct BatchSizeStabilizer<K> {
    row_shape: Option<K>,
    size: usize,
    /// How many batches in a row would have fitted half the size, and the largest of them.
    small_batches: usize,
    largest_small: usize,
}

impl<K: PartialEq> BatchSizeStabilizer<K> {
    /// The size to pad the next batch to: at least `rows`, and at most `limit` unless `rows` exceeds it. `kept` is the
    /// number of shapes that the runtime caches.
    pub fn next(&mut self, row_shape: K, rows: usize, limit: usize, kept: usize) -> usize {
        let keeps_every_size = (limit.next_power_of_two().ilog2() as usize) < kept;
        if self.row_shape.as_ref() != Some(&row_shape) {
            self.row_shape = Some(row_shape);
            self.settle_at(rows);
        } else if rows > self.size {
            self.settle_at(rows.next_power_of_two().min(limit).max(rows));
        } else if 2 * rows > self.size {
            self.settle_at(self.size);
        } else {
            self.small_batches += 1;
            self.largest_small = self.largest_small.max(rows);
            if keeps_every_size || self.small_batches == SHRINK_AFTER_BATCHES {
                self.settle_at(self.largest_small.next_power_of_two());
            }
        }
        self.size
    }

    fn settle_at(&mut self, size: usize) {
        self.size = size;
        self.small_batches = 0;
        self.largest_small = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(batches: impl IntoIterator<Item = (char, usize)>) -> Vec<usize> {
        let mut steady = BatchSizeStabilizer::default();
        batches.into_iter().map(|(shape, rows)| steady.next(shape, rows, 24, 1)).collect()
    }

    #[test]
    fn the_size_rises_in_few_steps_and_stays() {
        assert_eq!(sizes([1, 3, 2, 4, 1, 17, 5, 24].map(|rows| ('a', rows))), [1, 4, 4, 4, 4, 24, 24, 24]);
    }

    #[test]
    fn the_size_comes_down_once_the_load_has() {
        let lone_caller = [('a', 1); SHRINK_AFTER_BATCHES];
        let sizes = sizes([('a', 24)].into_iter().chain(lone_caller));
        assert_eq!(sizes[SHRINK_AFTER_BATCHES - 1..], [24, 1]);
    }

    #[test]
    fn one_large_batch_now_and_then_keeps_the_size() {
        let batches = (0..1000).map(|index| ('a', if index % SHRINK_AFTER_BATCHES == 0 { 16 } else { 2 }));
        assert_eq!(sizes(batches), [16; 1000]);
    }

    #[test]
    fn with_a_cache_for_every_power_of_two_the_size_follows_the_load() {
        let mut steady = BatchSizeStabilizer::default();
        assert_eq!([1, 17, 1, 3, 24, 5].map(|rows| steady.next((), rows, 24, 6)), [1, 24, 1, 4, 24, 8]);
    }

    #[test]
    fn rows_of_another_shape_get_no_filler() {
        assert_eq!(sizes([('a', 16), ('b', 1), ('a', 3), ('a', 2)]), [16, 1, 3, 3]);
    }
}
