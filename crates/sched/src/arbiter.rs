//! The rate limiter's policy: which instances may run a batch, given the resources that each needs.

use std::collections::{BTreeMap, BTreeSet};

/// A named resource that the rate limiter counts, on one GPU or, if `gpu` is `None`, on the host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ResourceKey {
    pub name: String,
    pub gpu: Option<u32>,
}

/// An amount of one resource: what an instance needs, or what is available.
#[derive(Clone, Debug)]
pub struct ResourceAmount {
    pub resource: ResourceKey,
    pub count: u32,
}

/// The resources that an instance holds while it runs a batch, and its priority for them.
#[derive(Clone, Debug, Default)]
pub struct ResourceClaim {
    pub needs: Vec<ResourceAmount>,
    /// Under contention, an instance of priority 2 runs half as often as one of priority 1. 0 counts as 1.
    pub priority: u32,
}

/// The error for a claim that needs more of a resource than its whole supply.
#[derive(Debug)]
pub struct ResourceShortageError {
    pub need: ResourceAmount,
    pub supply: u32,
}

/// Identifies one instance's claim in a [`ResourceArbiter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClaimId(u64);

/// Whether an instance holds its resources, waits for them, or wants none.
#[derive(Clone, Copy, PartialEq, Eq)]
enum GrantState {
    Idle,
    Waiting,
    Granted,
}

/// One instance that is registered with the rate limiter.
struct RegisteredInstance {
    claim: ResourceClaim,
    state: GrantState,
    /// The stride-scheduling counter. Each grant adds the priority to it, and the lowest is granted first.
    pass: u64,
}

/// Grants shared resources to instances, weighted by priority. A resource's supply is what was configured for it, or
/// else the most that any one instance needs.
#[derive(Default)]
pub struct ResourceArbiter {
    /// The configured supplies. One with no GPU is also the default for each GPU that has none of its own.
    supplies: BTreeMap<ResourceKey, u32>,
    claimants: BTreeMap<ClaimId, RegisteredInstance>,
    next_id: u64,
    /// The `pass` of the latest grant. An instance that was idle resumes from here, so idling earns no credit.
    current_pass: u64,
}

impl ResourceArbiter {
    pub fn new(supplies: impl IntoIterator<Item = ResourceAmount>) -> Self {
        Self { supplies: supplies.into_iter().map(|need| (need.resource, need.count)).collect(), ..Self::default() }
    }

    /// Registers an instance's claim. It fails if the claim exceeds a configured supply.
    pub fn join(&mut self, claim: ResourceClaim) -> Result<ClaimId, ResourceShortageError> {
        for need in &claim.needs {
            if let Some(supply) = self.configured_supply(&need.resource).filter(|&supply| supply < need.count) {
                return Err(ResourceShortageError { need: need.clone(), supply });
            }
        }
        self.next_id += 1;
        self.claimants.insert(ClaimId(self.next_id), RegisteredInstance { claim, state: GrantState::Idle, pass: 0 });
        self.grant();
        Ok(ClaimId(self.next_id))
    }

    pub fn leave(&mut self, id: ClaimId) {
        self.claimants.remove(&id);
        self.grant();
    }

    /// Asks for the instance's resources, unless it already has, and returns whether they are granted.
    pub fn request(&mut self, id: ClaimId) -> bool {
        if self.claimants[&id].state == GrantState::Idle {
            self.release(id, true);
        }
        self.claimants[&id].state == GrantState::Granted
    }

    /// Releases the instance's resources, or stops waiting for them. With `wants_more` it competes for them again at
    /// once: otherwise two instances would simply alternate, whatever their priorities.
    pub fn release(&mut self, id: ClaimId, wants_more: bool) {
        if let Some(claimant) = self.claimants.get_mut(&id) {
            claimant.state = if wants_more { GrantState::Waiting } else { GrantState::Idle };
            claimant.pass = claimant.pass.max(self.current_pass);
        }
        self.grant();
    }

    fn grant(&mut self) {
        let mut waiting: Vec<_> =
            self.in_state(GrantState::Waiting).map(|(&id, claimant)| (claimant.pass, id)).collect();
        waiting.sort_unstable();
        // Resources that an earlier instance waits for are reserved for it, or small claims would starve a large one.
        let mut reserved = BTreeSet::new();
        for (pass, id) in waiting {
            let needs = &self.claimants[&id].claim.needs;
            if needs.iter().any(|need| reserved.contains(&need.resource) || self.free(&need.resource) < need.count) {
                reserved.extend(needs.iter().map(|need| need.resource.clone()));
            } else if let Some(claimant) = self.claimants.get_mut(&id) {
                claimant.state = GrantState::Granted;
                claimant.pass = pass + u64::from(claimant.claim.priority.max(1));
                self.current_pass = self.current_pass.max(pass);
            }
        }
    }

    fn in_state(&self, state: GrantState) -> impl Iterator<Item = (&ClaimId, &RegisteredInstance)> {
        self.claimants.iter().filter(move |(_, claimant)| claimant.state == state)
    }

    fn free(&self, resource: &ResourceKey) -> u32 {
        let count = |claimant: &RegisteredInstance| {
            claimant.claim.needs.iter().find(|need| need.resource == *resource).map(|n| n.count)
        };
        let supply =
            self.configured_supply(resource).or_else(|| self.claimants.values().filter_map(count).max()).unwrap_or(0);
        self.in_state(GrantState::Granted).filter_map(|(_, claimant)| count(claimant)).fold(supply, u32::saturating_sub)
    }

    fn configured_supply(&self, resource: &ResourceKey) -> Option<u32> {
        let anywhere = || self.supplies.get(&ResourceKey { gpu: None, ..resource.clone() });
        self.supplies.get(resource).or_else(anywhere).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn need(name: &str, gpu: Option<u32>, count: u32) -> ResourceAmount {
        ResourceAmount { resource: ResourceKey { name: name.into(), gpu }, count }
    }

    fn join(arbiter: &mut ResourceArbiter, need: ResourceAmount, priority: u32) -> ClaimId {
        arbiter.join(ResourceClaim { needs: vec![need], priority }).unwrap()
    }

    #[test]
    fn priority_two_runs_half_as_often() {
        let mut arbiter = ResourceArbiter::default();
        let claimants = [1, 2].map(|priority| join(&mut arbiter, need("r", None, 1), priority));
        let mut grants = [0, 0];
        for _ in 0..300 {
            let granted = claimants.map(|claimant| arbiter.request(claimant));
            assert!(granted[0] != granted[1]);
            let runner = usize::from(granted[1]);
            grants[runner] += 1;
            arbiter.release(claimants[runner], true);
        }
        assert_eq!(grants, [200, 100]);
    }

    #[test]
    fn small_claims_do_not_starve_a_large_one_or_wait_for_other_resources() {
        let mut arbiter = ResourceArbiter::default();
        let [first, second] = [(); 2].map(|()| join(&mut arbiter, need("r", None, 1), 1));
        let large = join(&mut arbiter, need("r", None, 2), 1);
        let unrelated = join(&mut arbiter, need("r", Some(0), 1), 1);
        assert_eq!(
            [first, second, large, unrelated].map(|claimant| arbiter.request(claimant)),
            [true, true, false, true]
        );
        arbiter.release(first, true);
        assert!(!arbiter.request(first));
        arbiter.release(second, true);
        assert_eq!([first, second, large].map(|claimant| arbiter.request(claimant)), [false, false, true]);
    }

    #[test]
    fn a_set_supply_holds_for_each_gpu_without_its_own() {
        let mut arbiter = ResourceArbiter::new([need("r", None, 2), need("r", Some(1), 1)]);
        let claimants = [0, 0, 0, 1, 1].map(|gpu| join(&mut arbiter, need("r", Some(gpu), 1), 1));
        assert_eq!(claimants.map(|claimant| arbiter.request(claimant)), [true, true, false, true, false]);
        let greedy = ResourceClaim { needs: vec![need("r", Some(1), 2)], priority: 1 };
        assert_eq!(arbiter.join(greedy).unwrap_err().supply, 1);
    }
}
