use std::collections::VecDeque;

/// A reorder buffer: it releases responses in the order in which their positions were reserved, whatever order they
/// finish in.
pub struct ReorderBuffer<T> {
    first_position: u64,
    entries: VecDeque<PositionState<T>>,
}

/// The state of one reserved position.
enum PositionState<T> {
    Pending,
    Finished(T),
    Skipped,
}

impl<T> Default for ReorderBuffer<T> {
    fn default() -> Self {
        Self { first_position: 0, entries: VecDeque::new() }
    }
}

impl<T> ReorderBuffer<T> {
    /// Reserves the next position in the order. Each position must later be finished or given up, exactly once.
    pub fn reserve_position(&mut self) -> u64 {
        self.entries.push_back(PositionState::Pending);
        self.first_position + self.entries.len() as u64 - 1
    }

    pub fn finish(&mut self, position: u64, response: T) {
        self.entries[(position - self.first_position) as usize] = PositionState::Finished(response);
    }

    /// Gives up a position, so that later responses do not wait for it.
    pub fn skip_position(&mut self, position: u64) {
        self.entries[(position - self.first_position) as usize] = PositionState::Skipped;
    }

    /// Removes the next response in order, if it has finished.
    pub fn pop(&mut self) -> Option<T> {
        while !matches!(self.entries.front()?, PositionState::Pending) {
            self.first_position += 1;
            if let Some(PositionState::Finished(response)) = self.entries.pop_front() {
                return Some(response);
            }
        }
        None
    }
}
