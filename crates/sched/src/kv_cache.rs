//! The bookkeeping of a language model's KV cache: which tokens each slot holds, and which cells slots share.

/// A token's index in a model's vocabulary.
pub type Token = i32;

/// A change to make to the runtime's cache before the next step runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheEdit {
    /// Removes all of a slot's tokens after the first `length`.
    Truncate { slot: usize, length: usize },
    /// Makes the empty slot `to` share the cells of the first `length` tokens of `from`.
    Share { from: usize, to: usize, length: usize },
}

/// The start of a prompt that a slot already holds.
#[derive(Clone, Copy)]
pub(crate) struct CachedPrefix {
    slot: usize,
    pub(crate) length: usize,
}

#[derive(Default)]
struct Slot {
    tokens: Vec<Token>,
    /// An id for each token's cell, in rising order and never used again. Slots that share cells have the same leading ids.
    cells: Vec<u64>,
    /// Only sequences with this salt may reuse the tokens.
    salt: String,
    /// Whether a sequence is running in the slot. If not, its tokens are kept until their cells are needed.
    is_active: bool,
    /// The order in which slots were released.
    released: u64,
}

impl Slot {
    fn shared_cells(&self, other: &Self) -> usize {
        self.cells.partition_point(|cell| other.cells.binary_search(cell).is_ok())
    }
}

/// A fixed number of cells, one for each token, that slots draw from.
pub(crate) struct KvCache {
    slots: Vec<Slot>,
    capacity: usize,
    used: usize,
    can_rewind: bool,
    next_cell: u64,
    releases: u64,
    /// The changes that the runtime has not been given yet.
    pub(crate) edits: Vec<CacheEdit>,
}

impl KvCache {
    pub(crate) fn new(slots: usize, capacity: usize, can_rewind: bool) -> Self {
        let slots = (0..slots).map(|_| Slot::default()).collect();
        Self { slots, capacity, used: 0, can_rewind, next_cell: 0, releases: 0, edits: Vec::new() }
    }

    pub(crate) fn length(&self, slot: usize) -> usize {
        self.slots[slot].tokens.len()
    }

    /// The cells that hold a token.
    pub(crate) fn used(&self) -> usize {
        self.used
    }

    /// The cells that active slots hold, which cannot be evicted.
    pub(crate) fn active_cells(&self) -> usize {
        let active: Vec<&Slot> = self.slots.iter().filter(|slot| slot.is_active).collect();
        let own = |(index, slot): (usize, &&Slot)| {
            slot.cells.len() - active[..index].iter().map(|earlier| slot.shared_cells(earlier)).max().unwrap_or(0)
        };
        active.iter().enumerate().map(own).sum()
    }

    /// How many of a prefix's cells active slots hold already.
    pub(crate) fn active_cells_of(&self, prefix: CachedPrefix) -> usize {
        let active = self.slots.iter().filter(|slot| slot.is_active);
        active.map(|slot| slot.shared_cells(&self.slots[prefix.slot])).max().unwrap_or(0).min(prefix.length)
    }

    /// The longest start of `tokens` that can be reused.
    pub(crate) fn find_prefix(&self, tokens: &[Token], salt: &str) -> CachedPrefix {
        let usable = |slot: &Slot| {
            let length = if slot.salt == salt { common_prefix(&slot.tokens, tokens) } else { 0 };
            if self.can_rewind || (!slot.is_active && length == slot.tokens.len()) { length } else { 0 }
        };
        let prefixes = self.slots.iter().map(usable).enumerate().map(|(slot, length)| CachedPrefix { slot, length });
        let longest = prefixes.max_by_key(|prefix| (prefix.length, self.is_whole_idle_slot(*prefix)));
        longest.expect("a cache has a slot")
    }

    fn is_whole_idle_slot(&self, CachedPrefix { slot, length }: CachedPrefix) -> bool {
        !self.slots[slot].is_active && self.length(slot) == length
    }

    /// Activates a slot that holds `prefix` and nothing else. One slot must be idle.
    pub(crate) fn acquire(&mut self, prefix: CachedPrefix, salt: &str) -> usize {
        let CachedPrefix { slot: from, length } = prefix;
        let idle = (0..self.slots.len()).filter(|&slot| !self.slots[slot].is_active);
        let least_useful = idle.min_by_key(|&slot| (self.length(slot) > 0, self.slots[slot].released));
        let to = if self.is_whole_idle_slot(prefix) { from } else { least_useful.expect("a slot is idle") };
        self.truncate(to, if to == from { length } else { 0 });
        if to != from && length > 0 {
            self.slots[to].tokens = self.slots[from].tokens[..length].to_vec();
            self.slots[to].cells = self.slots[from].cells[..length].to_vec();
            self.edits.push(CacheEdit::Share { from, to, length });
        }
        salt.clone_into(&mut self.slots[to].salt);
        self.slots[to].is_active = true;
        to
    }

    pub(crate) fn release(&mut self, slot: usize) {
        self.releases += 1;
        self.slots[slot].is_active = false;
        self.slots[slot].released = self.releases;
    }

    /// Adds tokens to an active slot, and evicts the ends of the least recently used idle slots to make room. The caller
    /// has checked that they fit beside the active cells.
    pub(crate) fn extend(&mut self, slot: usize, tokens: &[Token]) {
        while let Some(lacking @ 1..) = (self.used + tokens.len()).checked_sub(self.capacity) {
            let idle = (0..self.slots.len()).filter(|&slot| !self.slots[slot].is_active && self.length(slot) > 0);
            let oldest = idle.min_by_key(|&slot| self.slots[slot].released).expect("idle slots hold the other cells");
            self.truncate(oldest, if self.can_rewind { self.length(oldest).saturating_sub(lacking) } else { 0 });
        }
        let first = self.next_cell;
        self.next_cell += tokens.len() as u64;
        self.used += tokens.len();
        self.slots[slot].tokens.extend_from_slice(tokens);
        self.slots[slot].cells.extend(first..self.next_cell);
    }

    /// Empties every slot, whatever the runtime's holds.
    pub(crate) fn clear(&mut self) {
        self.slots.fill_with(Slot::default);
        self.used = 0;
        self.edits = (0..self.slots.len()).map(|slot| CacheEdit::Truncate { slot, length: 0 }).collect();
    }

    fn truncate(&mut self, slot: usize, length: usize) {
        if length >= self.length(slot) {
            return;
        }
        let others = self.slots.iter().enumerate().filter(|&(other, _)| other != slot);
        let shared = others.map(|(_, other)| self.slots[slot].shared_cells(other)).max().unwrap_or(0);
        self.used -= self.length(slot) - shared.max(length);
        self.slots[slot].tokens.truncate(length);
        self.slots[slot].cells.truncate(length);
        self.edits.push(CacheEdit::Truncate { slot, length });
    }
}

/// How many leading tokens are equal.
pub(crate) fn common_prefix(first: &[Token], second: &[Token]) -> usize {
    first.iter().zip(second).take_while(|(first, second)| first == second).count()
}
