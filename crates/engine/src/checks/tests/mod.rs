mod author;
mod corpus;
mod documents;
mod rules;

use kanon_api::builtin;
use kanon_value::Value;

use super::{Cluster, Context, Controller, Findings, Permission, Right, check};
use crate::{ApiResource, GroupVersionKind, KindSelector, LookupError, Settings};

/// Serves Kubernetes' own kinds and kanon's, and grants everything but one resource.
struct StockCluster {
    withheld: &'static str,
}

impl Cluster for StockCluster {
    fn discover(&self, selector: &KindSelector) -> Result<Vec<ApiResource>, LookupError> {
        let served = builtin::resources().iter().flat_map(|resource| {
            let subresources = resource.subresources.iter().map(|subresource| subresource.name);
            [""].into_iter().chain(subresources).map(|subresource| ApiResource {
                kind: GroupVersionKind::new(&resource.api_version(), resource.kind),
                plural: resource.plural.into(),
                subresource: subresource.into(),
                namespaced: resource.namespaced,
            })
        });
        Ok(served.filter(|it| selector.matches(&it.kind, &it.subresource)).collect())
    }

    fn user(&self, controller: Controller) -> Option<String> {
        Some(controller.name().into())
    }

    fn allows(&self, permission: Permission<'_>) -> Result<bool, LookupError> {
        Ok(permission.resource.plural != self.withheld)
    }

    fn author_may(&self, _: &Right, _: &str) -> Result<bool, LookupError> {
        Ok(true)
    }
}

fn in_cluster(document: &Value, old: Option<&Value>, withheld: &'static str) -> Findings {
    let (cluster, settings) = (StockCluster { withheld }, Settings::default());
    check(document, &Context { old, cluster: Some(&cluster), settings: Some(&settings) })
}

/// Each line of `table` is `YAML => outcome`. The outcome is `ok`, or `warning: ` or `error: `
/// and a part of the message.
fn assert_table(table: &str, findings: impl Fn(Value) -> Findings) {
    let wrong = table.lines().map(str::trim).filter(|line| !line.is_empty()).filter_map(|line| {
        let (text, expected) = line.split_once(" => ").unwrap();
        let found = findings(kanon_value::yaml::parse(&format!("{{{text}}}")).unwrap());
        let agrees = match (expected.split_once(": "), found.refusal()) {
            (Some(("error", part)), Some(refusal)) => refusal.contains(part),
            (Some(("warning", part)), None) => found.warnings.iter().any(|it| it.contains(part)),
            (None, None) => found.warnings.is_empty(),
            _ => false,
        };
        (!agrees).then(|| format!("{line}\n  {:?} {:?}", found.refusal(), found.warnings))
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
