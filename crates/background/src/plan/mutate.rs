//! Whether to write the patch of a mutate-existing rule or a MutatingPolicy to one target.

use kanon_client::Collection;
use kanon_cluster::config::Config;
use kanon_cluster::failure::Failure;
use kanon_cluster::recording::LookupLog;
use kanon_engine::{ApiResource, Effect, ObjectName, Outcome, RuleResult};
use kanon_value::{Str, Value};

use super::Progress;
use crate::rules::Rule;

#[derive(Debug)]
pub enum Mutation {
    /// `object` has the version that it was computed from. `step` goes into the [`Progress`].
    Write { collection: Box<Collection>, object: Value, step: (Str, Str) },
    /// The rule changes nothing.
    Unchanged,
    /// The target was patched before, or `resourceFilters` leaves it out.
    Skip,
}

/// The resource of the result's target, the stored object and the patched one.
pub fn target(result: &RuleResult) -> Option<(&ApiResource, &Value, &Value)> {
    result.effects.iter().find_map(|effect| match effect {
        Effect::MutateTarget { resource, original, patched } => Some((resource, original, patched)),
        _ => None,
    })
}

pub fn plan(
    rule: &Rule<'_>,
    result: &RuleResult,
    lookups: &LookupLog,
    progress: &Progress,
    config: &Config,
) -> Result<Mutation, Failure> {
    if matches!(result.outcome, Outcome::Error | Outcome::Fail) {
        return Err(Failure { message: result.message(), is_transient: lookups.outage });
    }
    let Some((resource, original, patched)) = target(result) else {
        return Ok(Mutation::Unchanged);
    };
    let ObjectName { namespace, name } = ObjectName::of(original);
    let collection = Collection::of(resource).in_namespace(&namespace);
    let step = (rule.name.into(), format!("{collection}/{name}/{}", resource.subresource).into());
    let is_filtered = !rule.is_classic()
        && config.exclusions.filters(&resource.kind, &resource.subresource, &namespace, &name);
    if is_filtered || progress.contains(&step) {
        return Ok(Mutation::Skip);
    }
    if patched == original {
        return Ok(Mutation::Unchanged);
    }
    let version = ["metadata", "resourceVersion"];
    let mut object = patched.clone();
    object.set_at(&version, original.at(&version).clone());
    Ok(Mutation::Write { collection: collection.into(), object, step })
}

#[cfg(test)]
mod tests {
    use kanon_engine::GroupVersionKind;
    use kanon_value::value;

    use super::*;
    use crate::rules::tests::{result, variants};

    fn patching(name: &str, data: &str) -> RuleResult {
        let original = value!({"metadata": {"name": name, "resourceVersion": "7"}, "data": "old"});
        let mut patched = original.clone();
        if data != "old" {
            patched.set_at(&["data"], data);
            patched.remove_at(&["metadata", "resourceVersion"]);
        }
        let kind = GroupVersionKind::new("v1", "Node");
        let resource = ApiResource { kind, plural: "nodes".into(), ..ApiResource::default() };
        result(Outcome::Pass, vec![Effect::MutateTarget { resource, original, patched }])
    }

    #[test]
    fn a_target_is_patched_once_at_the_version_that_was_read() {
        let [classic, cel, ..] = variants();
        let filters = value!({"resourceFilters": "[Node,*,filtered]"});
        let config = Config::read(&filters, kanon_engine::Settings::default());
        let mut progress = Progress::default();
        for (rule, result, expected) in [
            (classic, patching("a", "new"), "write version 7"),
            (classic, patching("a", "newer"), "Skip"),
            (classic, patching("b", "old"), "Unchanged"),
            (classic, patching("filtered", "new"), "write version 7"),
            (cel, patching("filtered", "new"), "Skip"),
            (cel, patching("a", "new"), "write version 7"),
            (classic, result(Outcome::Skip, Vec::new()), "Unchanged"),
            (classic, result(Outcome::Error, Vec::new()), "why"),
        ] {
            let found = match plan(&rule, &result, &LookupLog::default(), &progress, &config) {
                Ok(Mutation::Write { object, step, .. }) => {
                    progress.insert(step);
                    format!("write version {}", object.str_at(&["metadata", "resourceVersion"]))
                }
                Ok(other) => format!("{other:?}"),
                Err(failure) => failure.message,
            };
            assert_eq!(found, expected, "{:?}", result.effects);
        }
    }
}
