//! The variables that every rule has: `request`, `images` and the service account.

use std::cell::OnceCell;

use kanon_value::{Value, value};

use crate::classic::Fault;
use crate::evaluation::Run;
use crate::images::Extractors;
use crate::{Origin, Stage, User};

pub(crate) const NAMES: [&str; 4] =
    ["request", "images", "serviceAccountName", "serviceAccountNamespace"];

/// Under autogen, what `request."object"` reads. No context entry can have this name.
pub(super) const WORKLOAD: &str = "request of the workload";

/// Built on first use, and shared by every policy that sees the same object.
#[derive(Default)]
pub(crate) struct Memo {
    request: OnceCell<Value>,
    images: OnceCell<Result<Value, Fault>>,
}

pub(crate) struct BuiltIns;

impl BuiltIns {
    pub fn get<'a>(run: &Run<'a>, name: &str) -> Result<Option<Value>, Fault> {
        let memo = &run.memo.classic;
        let account = || {
            let rest = run
                .request
                .user
                .username
                .strip_prefix("system:serviceaccount:")
                .unwrap_or_default();
            has_user(run).then(|| rest.split_once(':').unwrap_or_default())
        };
        Ok(match name {
            "request" => Some(memo.request.get_or_init(|| request(run)).clone()),
            WORKLOAD => run.owner.map(|owner| {
                let object = with_pod_spec(owner.run.object, run.object);
                let old = with_pod_spec(&owner.run.request.old_object, &run.request.old_object);
                value!({"object": object, "oldObject": old})
            }),
            "images" => {
                if memo.images.get().is_none() {
                    let images = Extractors::default().variable(
                        run.type_of(run.object).1,
                        run.object,
                        run.settings,
                        run.budget,
                    );
                    // The next policy may have a budget of its own.
                    run.budget.check()?;
                    memo.images.get_or_init(|| images.map_err(Fault::fatal));
                }
                memo.images
                    .get()
                    .cloned()
                    .transpose()?
                    .filter(|images| images.as_map().is_some_and(|map| !map.is_empty()))
            }
            "serviceAccountName" => account().map(|(_, name)| name.into()),
            "serviceAccountNamespace" => account().map(|(namespace, _)| namespace.into()),
            _ => None,
        })
    }
}

/// The Pod's fields are there too, so that one who quotes by habit still checks them.
fn with_pod_spec(workload: &Value, pod: &Value) -> Value {
    let mut both = workload.clone();
    for (key, field) in pod.at(&["spec"]).as_map().into_iter().flatten() {
        if workload.at(&["spec", key]).is_null() {
            both.set_at(&["spec", key], field.clone());
        }
    }
    both
}

fn follows_admission(run: &Run<'_>) -> bool {
    matches!(run.request.origin, Origin::Admission | Origin::Background)
}

fn has_user(run: &Run<'_>) -> bool {
    follows_admission(run) || run.request.user != User::default()
}

/// The fields of `request` that only a real request has. Policies rely on their absence elsewhere.
const OF_ADMISSION: [&str; 4] = ["dryRun", "options", "uid", "userInfo"];

fn request(run: &Run<'_>) -> Value {
    let request = run.request;
    let mut fields = request.admission_request(run.object);
    if !follows_admission(run) {
        fields.retain(|key, value| !(value.is_null() || OF_ADMISSION.contains(&key.as_str())));
        fields.insert("namespace", request.namespace.clone());
    }
    // A resync has no admission request, which policies tell by `request.operation || 'BACKGROUND'`.
    if request.origin == Origin::Background
        && request.uid.is_empty()
        && matches!(run.stage, Stage::Generate | Stage::MutateExisting)
    {
        fields.insert("operation", "");
    }
    if has_user(run) {
        fields.insert("userInfo", request.user.user_info());
        for (key, names) in
            [("roles", &request.user.roles), ("clusterRoles", &request.user.cluster_roles)]
        {
            if !names.is_empty() {
                fields.insert(key, names.iter().cloned().collect::<Value>());
            }
        }
    }
    fields.into()
}
