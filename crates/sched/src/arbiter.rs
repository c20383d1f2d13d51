//! The rate limiter's decisions: which instances may run, given the resources that each must hold.

use std::collections::{BTreeMap, BTreeSet};

/// Where a resource is counted: on one GPU, or with `None` on the host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource {
    pub name: String,
    pub gpu: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct Need {
    pub resource: Resource,
    pub count: u32,
}

/// What an instance holds while it runs a batch.
#[derive(Clone, Debug, Default)]
pub struct Claim {
    pub needs: Vec<Need>,
    /// Under contention, 2 gets half the turns of 1. 0 counts as 1.
    pub priority: u32,
}

/// A claim that could never be met.
#[derive(Debug)]
pub struct Shortage {
    pub need: Need,
    pub supply: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SeatId(u64);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Idle,
    Waiting,
    Granted,
}

struct Seat {
    claim: Claim,
    turn: Turn,
    /// Grows by the priority with each turn, and the lowest goes first.
    pass: u64,
}

/// A resource's supply is what was set for it, or else the most that any instance needs.
#[derive(Default)]
pub struct Arbiter {
    /// A supply with no GPU also stands for each GPU that has none of its own.
    supplies: BTreeMap<Resource, u32>,
    seats: BTreeMap<SeatId, Seat>,
    next_id: u64,
    /// The pass of the latest turn. An instance that was idle resumes here, with no turns saved up.
    now: u64,
}

impl Arbiter {
    pub fn new(supplies: impl IntoIterator<Item = Need>) -> Self {
        Self { supplies: supplies.into_iter().map(|need| (need.resource, need.count)).collect(), ..Self::default() }
    }

    pub fn join(&mut self, claim: Claim) -> Result<SeatId, Shortage> {
        for need in &claim.needs {
            if let Some(supply) = self.set_supply(&need.resource).filter(|&supply| supply < need.count) {
                return Err(Shortage { need: need.clone(), supply });
            }
        }
        self.next_id += 1;
        self.seats.insert(SeatId(self.next_id), Seat { claim, turn: Turn::Idle, pass: 0 });
        self.grant();
        Ok(SeatId(self.next_id))
    }

    pub fn leave(&mut self, id: SeatId) {
        self.seats.remove(&id);
        self.grant();
    }

    /// Asks for a turn, unless it already has, and gives whether the turn has come.
    pub fn request(&mut self, id: SeatId) -> bool {
        if self.seats[&id].turn == Turn::Idle {
            self.release(id, true);
        }
        self.seats[&id].turn == Turn::Granted
    }

    /// Ends a turn, or the wait for one. An instance that `wants_more` competes for what it has just given up:
    /// otherwise two instances would simply alternate, whatever their priorities.
    pub fn release(&mut self, id: SeatId, wants_more: bool) {
        if let Some(seat) = self.seats.get_mut(&id) {
            seat.turn = if wants_more { Turn::Waiting } else { Turn::Idle };
            seat.pass = seat.pass.max(self.now);
        }
        self.grant();
    }

    fn grant(&mut self) {
        let mut waiting: Vec<_> = self.in_turn(Turn::Waiting).map(|(&id, seat)| (seat.pass, id)).collect();
        waiting.sort_unstable();
        // What an earlier instance waits for is kept from later ones, or a large claim would never be met.
        let mut reserved = BTreeSet::new();
        for (pass, id) in waiting {
            let needs = &self.seats[&id].claim.needs;
            if needs.iter().any(|need| reserved.contains(&need.resource) || self.free(&need.resource) < need.count) {
                reserved.extend(needs.iter().map(|need| need.resource.clone()));
            } else if let Some(seat) = self.seats.get_mut(&id) {
                (seat.turn, seat.pass) = (Turn::Granted, pass + u64::from(seat.claim.priority.max(1)));
                self.now = self.now.max(pass);
            }
        }
    }

    fn in_turn(&self, turn: Turn) -> impl Iterator<Item = (&SeatId, &Seat)> {
        self.seats.iter().filter(move |(_, seat)| seat.turn == turn)
    }

    fn free(&self, resource: &Resource) -> u32 {
        let count = |seat: &Seat| seat.claim.needs.iter().find(|need| need.resource == *resource).map(|n| n.count);
        let supply = self.set_supply(resource).or_else(|| self.seats.values().filter_map(count).max()).unwrap_or(0);
        self.in_turn(Turn::Granted).filter_map(|(_, seat)| count(seat)).fold(supply, u32::saturating_sub)
    }

    fn set_supply(&self, resource: &Resource) -> Option<u32> {
        let anywhere = || self.supplies.get(&Resource { gpu: None, ..resource.clone() });
        self.supplies.get(resource).or_else(anywhere).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn need(name: &str, gpu: Option<u32>, count: u32) -> Need {
        Need { resource: Resource { name: name.into(), gpu }, count }
    }

    fn join(arbiter: &mut Arbiter, need: Need, priority: u32) -> SeatId {
        arbiter.join(Claim { needs: vec![need], priority }).unwrap()
    }

    #[test]
    fn priority_two_gets_half_the_turns() {
        let mut arbiter = Arbiter::default();
        let seats = [1, 2].map(|priority| join(&mut arbiter, need("r", None, 1), priority));
        let mut turns = [0, 0];
        for _ in 0..300 {
            let granted = seats.map(|seat| arbiter.request(seat));
            assert!(granted[0] != granted[1]);
            let runner = usize::from(granted[1]);
            turns[runner] += 1;
            arbiter.release(seats[runner], true);
        }
        assert_eq!(turns, [200, 100]);
    }

    #[test]
    fn small_claims_do_not_starve_a_large_one_or_wait_for_other_resources() {
        let mut arbiter = Arbiter::default();
        let [first, second] = [(); 2].map(|()| join(&mut arbiter, need("r", None, 1), 1));
        let large = join(&mut arbiter, need("r", None, 2), 1);
        let unrelated = join(&mut arbiter, need("r", Some(0), 1), 1);
        assert_eq!([first, second, large, unrelated].map(|seat| arbiter.request(seat)), [true, true, false, true]);
        arbiter.release(first, true);
        assert!(!arbiter.request(first));
        arbiter.release(second, true);
        assert_eq!([first, second, large].map(|seat| arbiter.request(seat)), [false, false, true]);
    }

    #[test]
    fn a_set_supply_holds_for_each_gpu_without_its_own() {
        let mut arbiter = Arbiter::new([need("r", None, 2), need("r", Some(1), 1)]);
        let seats = [0, 0, 0, 1, 1].map(|gpu| join(&mut arbiter, need("r", Some(gpu), 1), 1));
        assert_eq!(seats.map(|seat| arbiter.request(seat)), [true, true, false, true, false]);
        let greedy = Claim { needs: vec![need("r", Some(1), 2)], priority: 1 };
        assert_eq!(arbiter.join(greedy).unwrap_err().supply, 1);
    }
}
