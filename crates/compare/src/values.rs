//! The values of Kyverno's release that kanon's chart would refuse or not read.

use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::GzDecoder;
use kanon_client::Collection;
use kanon_offline::world::RemoteCluster;
use kanon_value::{Value, json, yaml};
use serde::Serialize;

use crate::{Kyverno, Obstacle};

const DEFAULTS: &str = include_str!("../../../charts/kanon/values.yaml");
const CONTROLLERS: [&str; 4] =
    ["admissionController", "backgroundController", "cleanupController", "reportsController"];
/// A Secret holds 1 MiB, and Kyverno's release is about ten times that when unpacked.
const MAX_RELEASE_BYTES: u64 = 64 << 20;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChartValues {
    /// The keys, as the chart's notes name them.
    pub without_effect: Vec<String>,
    /// Why the values are not known.
    pub unread: Option<String>,
    #[serde(skip)]
    pub(crate) refused: Vec<Obstacle>,
}

/// As a template's `if` decides.
fn is_set(value: &Value) -> bool {
    match value {
        Value::Map(map) => !map.is_empty(),
        Value::List(items) => !items.is_empty(),
        Value::String(text) => !text.is_empty(),
        _ => value.as_bool() == Some(true) || value.as_f64().is_some_and(|it| it != 0.0),
    }
}

impl ChartValues {
    pub fn new(given: &Value) -> Self {
        let defaults = yaml::parse(DEFAULTS).unwrap_or_default();
        let mut controller = defaults.at(&["controllerDefaults"]).clone();
        for key in ["container", "replicas", "resources", "webhookServer"] {
            controller.set_at(&[key], true);
        }
        let features = defaults.at(&["features"]);
        let mut levels = vec![(vec![], &defaults)];
        levels.extend(
            ["crds", "decisions", "features", "global"].map(|key| (vec![key], defaults.at(&[key]))),
        );
        for name in CONTROLLERS {
            levels.extend([(vec![name], &controller), (vec![name, "container"], &controller)]);
            levels.push((vec![name, "featuresOverride"], features));
        }
        let mut without_effect = Vec::new();
        for (path, known) in levels {
            let entries = given.at(&path).as_map().into_iter().flatten();
            let unread = entries.filter(|(key, value)| known.get(key).is_none() && is_set(value));
            without_effect
                .extend(unread.map(|(key, _)| [&path[..], &[key.as_str()]].concat().join(".")));
        }
        if is_set(given.at(&["webhooksCleanup", "image"])) {
            without_effect.push("webhooksCleanup.image".into());
        }
        without_effect.sort();
        let refusals = [
            (
                "reportsServer.enabled",
                is_set(given.at(&["reportsServer", "enabled"])),
                "it has no reports server: see docs/migrating.md",
            ),
            (
                "apiCallToken.audience",
                given.at(&["apiCallToken", "audience"]).as_str() == Some(""),
                "it is empty",
            ),
        ];
        let refused =
            refusals.into_iter().filter(|(_, is_refused, _)| *is_refused).map(|(key, _, cause)| {
                Obstacle {
                    subject: format!("The value {key}"),
                    consequence: "would be refused by the chart",
                    causes: vec![cause.into()],
                }
            });
        Self { without_effect, unread: None, refused: refused.collect() }
    }

    /// Those that Helm keeps in the release's Secret.
    pub fn of_release(kyverno: &Kyverno, cluster: &RemoteCluster) -> Self {
        let unread = |cause: String| Self { unread: Some(cause), ..Self::default() };
        let admission = kyverno.deployments.get("admission-controller").unwrap_or(&Value::Null);
        let [name, namespace] = ["name", "namespace"].map(|key| {
            admission.str_at(&["metadata", "annotations", &format!("meta.helm.sh/release-{key}")])
        });
        if name.is_empty() {
            return unread("Helm did not install this release".into());
        }
        let secrets = Collection::new("v1", "secrets").in_namespace(namespace);
        match cluster.all(&secrets.labelled(&format!("owner=helm,status=deployed,name={name}"))) {
            Ok(secrets) => match secrets.last().and_then(release_in) {
                Some(release) => Self::new(release.at(&["config"])),
                None => unread(format!("no Secret holds the release {name}")),
            },
            Err(_) => unread("you may not read Helm's Secrets".into()),
        }
    }
}

fn release_in(secret: &Value) -> Option<Value> {
    let encoded = BASE64_STANDARD.decode(secret.str_at(&["data", "release"])).ok()?;
    let (packed, mut text) = (BASE64_STANDARD.decode(encoded).ok()?, Vec::new());
    GzDecoder::new(packed.as_slice()).take(MAX_RELEASE_BYTES).read_to_end(&mut text).ok()?;
    json::parse_skipping(&text, &[&["chart"], &["manifest"], &["hooks"]]).ok()
}
