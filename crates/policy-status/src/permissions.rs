//! Whether the reports controller may read what a policy matches.

use std::collections::BTreeMap;
use std::time::Duration;

use kanon_client::Access;
use kanon_cluster::state::Cluster;
use kanon_value::{Str, Value};
use parking_lot::Mutex;
use tokio::time::Instant;

const VERBS: [&str; 3] = ["get", "list", "watch"];

/// How many of one policy's resources are asked about.
const MAX_RESOURCES: usize = 100;
/// Policies that arrive together share their answers.
const ANSWER_LIFETIME: Duration = Duration::from_secs(1);
const RECHECK_WHEN_GRANTED: Duration = Duration::from_secs(15 * 60);
const LONGEST_RECHECK_WHEN_REFUSED: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Answer {
    /// Why not, or `None` if it is allowed.
    refusal: Option<String>,
    asked: Instant,
    /// When the answer was first what it is now.
    since: Instant,
}

/// Answers by group, resource and verb.
#[derive(Default)]
pub struct Permissions(Mutex<BTreeMap<(Str, Str, &'static str), Answer>>);

impl Permissions {
    /// What a scan for `policy` lacks, and when to ask again. A role often arrives just after its
    /// policy, so a fresh refusal is asked about soon, and an old one rarely.
    pub async fn missing(&self, cluster: &Cluster, policy: &Value) -> (Vec<String>, Duration) {
        let mut missing = Vec::new();
        let mut recheck = RECHECK_WHEN_GRANTED;
        if cluster.settings.users.reports.is_none() {
            return (missing, recheck);
        }
        for (group, version, resource) in matched_resources(policy) {
            let answers = futures::future::join_all(
                VERBS.map(|verb| self.ask(cluster, group, resource, verb)),
            )
            .await;
            for (verb, answer) in VERBS.into_iter().zip(answers) {
                if let Some(reason) = answer.refusal {
                    missing
                        .push(format!("{verb} {group}/{version}, Resource={resource}: {reason}"));
                    recheck = recheck.min(
                        (answer.since.elapsed() / 2)
                            .clamp(ANSWER_LIFETIME, LONGEST_RECHECK_WHEN_REFUSED),
                    );
                }
            }
        }
        (missing, recheck)
    }

    async fn ask(
        &self,
        cluster: &Cluster,
        group: &str,
        resource: &str,
        verb: &'static str,
    ) -> Answer {
        let key = (group.into(), resource.into(), verb);
        let last = self.0.lock().get(&key).cloned();
        if let Some(fresh) = last.clone().filter(|last| last.asked.elapsed() < ANSWER_LIFETIME) {
            return fresh;
        }
        let user = cluster.settings.users.reports.as_deref();
        let refusal = match cluster
            .client
            .refusal_of(Access { user, verb, group, resource, ..Access::default() })
            .await
        {
            Ok(refusal) => refusal,
            // A call that failed says nothing new about the right.
            Err(error) => {
                last.as_ref().map_or_else(|| Some(error.to_string()), |last| last.refusal.clone())
            }
        };
        let now = Instant::now();
        let since = last.filter(|last| last.refusal == refusal).map_or(now, |last| last.since);
        let answer = Answer { refusal, asked: now, since };
        let mut answers = self.0.lock();
        answers.retain(|_, old| old.asked.elapsed() < RECHECK_WHEN_GRANTED * 2);
        answers.insert(key, answer.clone());
        answer
    }
}

/// Each group, version and resource, up to [`MAX_RESOURCES`].
fn matched_resources(policy: &Value) -> Vec<(&str, &str, &str)> {
    let rules = policy.list_at(&["spec", "matchConstraints", "resourceRules"]).iter();
    let each = rules.flat_map(|rule| {
        let names =
            move |key| rule.list_at(&[key]).iter().filter_map(Value::as_str).take(MAX_RESOURCES);
        let versions = names("apiGroups")
            .flat_map(move |group| names("apiVersions").map(move |version| (group, version)));
        versions.flat_map(move |(group, version)| {
            names("resources").map(move |resource| (group, version, resource))
        })
    });
    each.take(MAX_RESOURCES).collect()
}

#[cfg(test)]
#[test]
fn a_policy_cannot_cause_millions_of_questions() {
    let names = Vec::from_iter((0..1000).map(|name| name.to_string()));
    let rule = kanon_value::value!({"apiGroups": names, "apiVersions": names, "resources": names});
    let policy = kanon_value::value!({"spec": {"matchConstraints": {"resourceRules": [rule]}}});
    assert_eq!(matched_resources(&policy).len(), MAX_RESOURCES);
}
