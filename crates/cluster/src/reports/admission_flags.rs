//! Makes reports honour the exceptions that admission does. The two have their own Deployments and
//! flags, and people often switch exceptions on for admission alone.

use std::time::Duration;

use kanon_engine::ExceptionScope;
use kanon_value::Value;

use crate::api::{Collection, Mirror};
use crate::serve::{Args, Role};
use crate::state::Cluster;

/// Without the right to read Deployments the wait would not end.
const PATIENCE: Duration = Duration::from_secs(5);

/// Takes on the admission Deployment's setting, and gives the task that keeps doing so.
pub async fn follow(cluster: &Cluster) -> impl Future<Output = ()> {
    let deployments = Collection::new("apps/v1", "deployments")
        .in_namespace(&cluster.args.namespace)
        .labelled("app.kubernetes.io/component=admission-controller");
    let containers =
        |deployment: Value| deployment.at(&["spec", "template", "spec", "containers"]).clone();
    let mirror = (!cluster.args.has(Role::Admission))
        .then(|| Mirror::start_trimmed(&cluster.client, deployments, containers));
    let apply = |mirror: &Mirror| {
        let scope = mirror
            .all()
            .iter()
            .find_map(|containers| exception_scope(containers.as_list()?.first()?));
        cluster.set_exception_scope(&scope.unwrap_or_else(|| cluster.args.exception_scope()));
    };
    let changes = mirror.as_ref().map(Mirror::changes);
    if let Some(mirror) = &mirror {
        let _ = tokio::time::timeout(PATIENCE, mirror.synced()).await;
        apply(mirror);
    }
    async move {
        if let Some((mirror, mut changes)) = mirror.zip(changes) {
            while changes.recv().await.is_some() {
                apply(&mirror);
            }
        }
    }
}

/// `None` if the container's arguments do not tell.
pub fn exception_scope(container: &Value) -> Option<ExceptionScope> {
    let mut arguments = container.list_at(&["args"]).iter().filter_map(Value::as_str);
    // Only these are parsed: during an upgrade the others may belong to another version.
    let mut relevant = Vec::new();
    while let Some(argument) = arguments.next() {
        let (flag, value) =
            argument.split_once('=').map_or((argument, None), |(flag, value)| (flag, Some(value)));
        match flag.replace('-', "").to_ascii_lowercase().as_str() {
            "exceptionnamespace" if value.is_none() => {
                relevant.extend([argument, arguments.next()?])
            }
            "exceptionnamespace" | "enablepolicyexception" => relevant.push(argument),
            _ => {}
        }
    }
    let is_literal = !relevant.iter().any(|argument| argument.contains("$("));
    Args::parse(relevant).ok().filter(|_| is_literal).map(|args| args.exception_scope())
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    #[test]
    fn the_flags_are_read_in_any_spelling_among_unknown_ones() {
        let scope = |args: &[&str]| exception_scope(&value!({"args": args}));
        assert_eq!(
            scope(&["serve", "--enablePolicyException=false"]),
            Some(ExceptionScope::Disabled)
        );
        assert_eq!(
            scope(&["--unknown", "-enablePolicyException=true"]),
            Some(ExceptionScope::Unset)
        );
        assert_eq!(
            scope(&["--enable-policy-exception", "--exceptionNamespace", "a"]),
            Some(ExceptionScope::Namespace("a".into()))
        );
        assert_eq!(scope(&["--enablePolicyException", "--exceptionNamespace=$(NS)"]), None);
    }
}
