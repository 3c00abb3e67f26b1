//! Spares a workload's Job and Pods the policies that have already judged its template.

use std::cell::{LazyCell, OnceCell};

use kanon_engine::workload::PodTemplate;
use kanon_engine::{Footprint, Policy, PolicyId, PolicyResult, PolicySet, Stage, classic};
use kanon_value::Value;
use rustc_hash::FxHashMap;

/// Of the policies for Pods whose verdict depends on nothing but the Pod.
pub(crate) struct Footprints(FxHashMap<PolicyId, Footprint>);

impl Footprints {
    pub fn of(set: &PolicySet) -> Self {
        let plain = set.policies().filter(|it| set.exceptions_of(it).is_empty());
        Self(plain.filter_map(|it| Some((it.id(), Footprint::of(it)?))).collect())
    }
}

/// What the policies said to one workload.
pub(super) struct Precedent<'a> {
    pod: Option<Value>,
    /// The policies of which each validation has a result, sorted.
    judging: Vec<(PolicyId, &'a Footprint)>,
}

/// The Pod that autogen judges for `object`, if there is just one, or itself if it is a Pod.
fn pod_of(object: &Value) -> Option<Value> {
    if is_pod(object) {
        return Some(object.clone());
    }
    let [template] = <[_; 1]>::try_from(PodTemplate::all_in(object).ok()?).ok()?;
    Some(template.pod(object))
}

fn is_pod(object: &Value) -> bool {
    object.str_at(&["kind"]) == "Pod"
}

impl<'a> Precedent<'a> {
    /// `results` are those of creating `workload`, which has had its mutations.
    pub fn of(workload: &Value, results: &[PolicyResult], footprints: &'a Footprints) -> Self {
        let pod = pod_of(workload).filter(|_| !is_pod(workload));
        // A classic rule substitutes the variables in an object's own text, which may read anything.
        let has_variables = LazyCell::new(|| pod.iter().any(classic::has_variables));
        let whole = |PolicyResult { policy, stage, rules, .. }: &PolicyResult| {
            let footprint = footprints.0.get(&policy.id())?;
            let is_whole = *stage == Stage::Validate
                && rules.len() == footprint.validations()
                && !(policy.kind().has_rules() && *has_variables);
            is_whole.then_some((policy.id(), footprint))
        };
        let mut judging = Vec::from_iter(results.iter().filter_map(whole));
        judging.sort_by_key(|it| it.0);
        Self { pod, judging }
    }

    /// Whether no policy of `set` could say anything new of `made`, or change it. A Pod has gained
    /// too much for that to be likely.
    pub fn settles(&self, made: &Value, set: &PolicySet) -> bool {
        let foresight = self.foresight();
        let only_validates =
            |it: &Policy| it.traits().interests.iter().all(|it| it.stage == Stage::Validate);
        !is_pod(made) && set.policies().all(|it| foresight(it, made) && only_validates(it))
    }

    /// For one request: whether a policy would only repeat itself on the mutated object.
    pub fn foresight(&self) -> impl Fn(&Policy, &Value) -> bool {
        let made = OnceCell::new();
        move |policy, object| {
            let position = self.judging.binary_search_by_key(&policy.id(), |it| it.0);
            let Some((_, footprint)) = position.ok().and_then(|it| self.judging.get(it)) else {
                return false;
            };
            let both = self.pod.as_ref().zip(made.get_or_init(|| pod_of(object)).as_ref());
            both.is_some_and(|(judged, made)| footprint.agrees(judged, made))
        }
    }
}
