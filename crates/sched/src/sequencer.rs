use std::collections::VecDeque;

/// Releases answers in the order in which their turns were taken, however they finish.
pub struct Sequencer<T> {
    first_turn: u64,
    slots: VecDeque<Slot<T>>,
}

enum Slot<T> {
    Pending,
    Finished(T),
    Forfeited,
}

impl<T> Default for Sequencer<T> {
    fn default() -> Self {
        Self { first_turn: 0, slots: VecDeque::new() }
    }
}

impl<T> Sequencer<T> {
    /// Every turn must later be finished or forfeited, once.
    pub fn take_turn(&mut self) -> u64 {
        self.slots.push_back(Slot::Pending);
        self.first_turn + self.slots.len() as u64 - 1
    }

    pub fn finish(&mut self, turn: u64, answer: T) {
        self.slots[(turn - self.first_turn) as usize] = Slot::Finished(answer);
    }

    /// Lets later answers go without this one.
    pub fn forfeit(&mut self, turn: u64) {
        self.slots[(turn - self.first_turn) as usize] = Slot::Forfeited;
    }

    /// The next answer whose predecessors are all out.
    pub fn pop(&mut self) -> Option<T> {
        while !matches!(self.slots.front()?, Slot::Pending) {
            self.first_turn += 1;
            if let Some(Slot::Finished(answer)) = self.slots.pop_front() {
                return Some(answer);
            }
        }
        None
    }
}
