//! The response cache of a whole ensemble.

use std::time::{Duration, Instant};

use nereid_status::{Result, contain_panic};
use nereid_wire::Response;

use super::{EnsemblePlan, LoadedEnsemble, MAX_NESTING};
use crate::execution::batch::respond;
use crate::request::cache::{CacheKey, CacheNamespace};
use crate::request::job::ValidRequest;
use crate::{CallerContext, Engine, RequestDurations};

pub(super) enum CacheLookup {
    Hit(Result<Response>),
    /// The key to store the outputs under, and how long the lookup took.
    Miss(CacheKey, Duration),
    Uncached,
}

pub(super) fn look_up(ensemble: &LoadedEnsemble, request: &ValidRequest, caller: &CallerContext) -> CacheLookup {
    // A part of a request runs on pinned members, which may not be those that the key would name.
    let is_cacheable = ensemble.plan.caches && !ensemble.plan.is_stateful && caller.pinned_models.is_none();
    let Some(engine) = is_cacheable.then(|| ensemble.engine.upgrade()).flatten() else { return CacheLookup::Uncached };
    let started = Instant::now();
    let mut members = Vec::new();
    if list_members(&engine, &ensemble.plan.ensemble, MAX_NESTING, &mut members).is_none() {
        return CacheLookup::Uncached;
    }
    let key = ensemble.cache_namespace.key(request, &members);
    let Some(outputs) = engine.shared.cache.get(&key) else { return CacheLookup::Miss(key, started.elapsed()) };
    let outcome = contain_panic(|| respond(&ensemble.plan, request, outputs));
    let times = RequestDurations { cache: Some(started.elapsed()), ..RequestDurations::since(started) };
    request.count(&mut ensemble.stats.lock(), times, &outcome);
    CacheLookup::Hit(outcome)
}

/// Lists the loads that an ensemble's answer depends on, since a member can be replaced under it. `None` if one is not
/// loaded, or shares its traffic among versions.
fn list_members(engine: &Engine, plan: &EnsemblePlan, depth: u8, members: &mut Vec<CacheNamespace>) -> Option<()> {
    plan.steps.iter().try_for_each(|step| {
        let (member, split) = engine.catalog.route(&step.model, step.version.as_deref(), Some(0.0)).ok()?;
        members.push(member.cache_namespace);
        if let Some(split) = split {
            members.push(split.is_undivided().then_some(split.cache_namespace)?);
        }
        list_members(engine, &member.plan().ensemble, depth.checked_sub(1)?, members)
    })
}
