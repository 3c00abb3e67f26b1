//! Proof that kanon wrote an object's `generate.kyverno.io` labels, which any user can copy.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use kanon_client::{Collection, Mirror};
use kanon_cluster::failure::Failure;
use kanon_cluster::state::Cluster;
use kanon_engine::ApiResource;
use kanon_runtime::backoff;
use kanon_value::{Value, json, value};
use tokio::time::Instant;

use super::labels;

/// Its value is `v1.created.MAC` or `v1.found.MAC`.
pub const ANNOTATION: &str = "kanon/signature";
const PATH: [&str; 3] = ["metadata", "annotations", ANNOTATION];
const SECRET: &str = "kanon-signing-key";
const KEY_BYTES: usize = 32;
const KEY_TIMEOUT: Duration = Duration::from_secs(60);
const CREATION_INTERVAL: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Whether a policy created its downstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    Created,
    /// The policy took over an existing object, so it never deletes it.
    Found,
}

impl Provenance {
    fn prefix(self) -> &'static str {
        match self {
            Self::Created => "v1.created.",
            Self::Found => "v1.found.",
        }
    }

    /// What `object` says of itself. Kyverno and kanon 0.1 kept no record.
    pub fn stated_by(object: &Value) -> Self {
        if object.str_at(&PATH).starts_with(Self::Found.prefix()) {
            Self::Found
        } else {
            Self::Created
        }
    }
}

pub struct Key {
    key: hmac::Key,
    /// The [`age`] of its Secret; `None` if it has none.
    created: Option<(Timestamp, u64)>,
}

/// When `object` was created, and etcd's revision of its last change.
fn age(object: &Value) -> Option<(Timestamp, u64)> {
    let field = |key| object.str_at(&["metadata", key]);
    field("creationTimestamp").parse().ok().zip(field("resourceVersion").parse().ok())
}

/// A signature holds for one name, or for the `generateName` of an object that has none yet.
fn message(resource: &ApiResource, object: &Value, field: &str, provenance: Provenance) -> String {
    let namespace =
        if resource.namespaced { object.str_at(&["metadata", "namespace"]) } else { "" };
    let name = object.str_at(&["metadata", field]);
    let labels = labels::of_owner(object);
    let group = resource.kind.group.as_str();
    let plural = resource.plural.as_str();
    json::to_string(&value!([provenance.prefix(), group, plural, namespace, field, name, labels]))
}

fn secrets(cluster: &Cluster) -> Collection {
    Collection::new("v1", "secrets").in_namespace(&cluster.settings.namespace)
}

fn fresh_key() -> Result<[u8; KEY_BYTES], Failure> {
    let mut key = [0; KEY_BYTES];
    aws_lc_rs::rand::fill(&mut key)
        .map_err(|_| Failure::transient("there are no random numbers"))?;
    Ok(key)
}

async fn create_secret(cluster: &Cluster) -> Result<Value, Failure> {
    let secret = value!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET},
        "immutable": true, "data": {"v1": BASE64_STANDARD.encode(fresh_key()?)},
    });
    Ok(cluster.client.create(&secrets(cluster), &secret).await?)
}

/// Creates the key's Secret whenever it is missing. Admission does, since it has the right.
pub async fn provide_key(cluster: Arc<Cluster>) {
    let named = secrets(&cluster).named(SECRET).metadata_only();
    let mirror = Mirror::start(&cluster.client, named);
    let mut changes = mirror.changes();
    mirror.synced().await;
    loop {
        if mirror.count() == 0
            && let Err(error) = create_secret(&cluster).await
            && !error.is_transient
        {
            tracing::warn!(%error, secret = SECRET, "cannot create the signing key");
        }
        tokio::time::timeout(CREATION_INTERVAL, changes.recv()).await.ok();
    }
}

impl Key {
    /// Waits for the key. What is signed with a temporary one must be adopted again after a restart.
    pub async fn load(cluster: &Cluster) -> Self {
        let began = Instant::now();
        let mut failures = 0u32;
        loop {
            let failure = match Self::read(cluster).await {
                Ok(key) => return key,
                Err(failure) => failure,
            };
            if let Ok(key) = fresh_key()
                && !failure.is_transient
                && began.elapsed() > KEY_TIMEOUT
            {
                tracing::error!(error = %failure, secret = SECRET, "signing with a temporary key");
                return Self::new(&key, None);
            }
            failures = failures.saturating_add(1);
            tokio::time::sleep(backoff::pause(failures, LONGEST_PAUSE)).await;
        }
    }

    async fn read(cluster: &Cluster) -> Result<Self, Failure> {
        let secret = match cluster.client.find(&secrets(cluster), SECRET).await? {
            Some(secret) => secret,
            None => create_secret(cluster).await?,
        };
        match BASE64_STANDARD.decode(secret.str_at(&["data", "v1"])) {
            Ok(key) if key.len() >= KEY_BYTES => Ok(Self::new(&key, age(&secret))),
            _ => Err(Failure::permanent(format!(
                "the Secret has no key of {KEY_BYTES} bytes under v1"
            ))),
        }
    }

    pub(crate) fn new(key: &[u8], created: Option<(Timestamp, u64)>) -> Self {
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, key), created }
    }

    pub fn signed(
        &self,
        resource: &ApiResource,
        mut object: Value,
        provenance: Provenance,
    ) -> Value {
        let has_name = !object.str_at(&["metadata", "name"]).is_empty();
        let field = if has_name { "name" } else { "generateName" };
        let tag = hmac::sign(&self.key, message(resource, &object, field, provenance).as_bytes());
        object.set_at(&PATH, provenance.prefix().to_owned() + &BASE64_URL_SAFE_NO_PAD.encode(tag));
        object
    }

    /// `None` unless this key signed `object` with the labels that it has.
    pub fn verify(&self, resource: &ApiResource, object: &Value) -> Option<Provenance> {
        let provenance = Provenance::stated_by(object);
        let tag = object.str_at(&PATH).strip_prefix(provenance.prefix())?;
        let tag = BASE64_URL_SAFE_NO_PAD.decode(tag).ok()?;
        let holds = |field| {
            let message = message(resource, object, field, provenance);
            hmac::verify(&self.key, message.as_bytes(), &tag).is_ok()
        };
        (holds("name") || holds("generateName")).then_some(provenance)
    }

    /// Whether `object` is unchanged since before there were signatures, when labels were believed.
    /// The time is for resources that are kept in another etcd, whose revisions say nothing.
    pub fn trusts_unsigned(&self, object: &Value) -> bool {
        self.created.zip(age(object)).is_some_and(
            |((key_created, key_revision), (created, revision))| {
                created <= key_created && revision < key_revision
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use kanon_api::update_request::RequestType;

    use super::*;
    use crate::ownership::labels::tests::owner;

    fn resource(plural: &str) -> ApiResource {
        ApiResource { plural: plural.into(), namespaced: true, ..ApiResource::default() }
    }

    fn downstream(field: &str) -> Value {
        let object = value!({"metadata": {"namespace": "a", field: "t"}});
        owner(RequestType::Generate, "", "u").label(object, None)
    }

    #[test]
    fn a_signature_holds_for_one_place_and_owner() {
        let (key, roles) = (Key::new(b"one", None), &resource("roles"));
        let signed = key.signed(roles, downstream("name"), Provenance::Found);
        let edited = |path: &[&str], text: &str| {
            let mut object = signed.clone();
            object.set_at(path, text);
            key.verify(roles, &object)
        };
        assert_eq!(edited(&["metadata", "labels", "team"], "x"), Some(Provenance::Found));
        assert_eq!(edited(&["metadata", "labels", "generate.kyverno.io/trigger-uid"], "v"), None);
        assert_eq!(edited(&["metadata", "namespace"], "b"), None);
        assert_eq!(edited(&["metadata", "name"], "other"), None);
        assert_eq!(edited(&PATH, &signed.str_at(&PATH).replace("found", "created")), None);
        assert_eq!(key.verify(&resource("secrets"), &signed), None);
        assert_eq!(Key::new(b"other", None).verify(roles, &signed), None);
    }

    #[test]
    fn a_signature_outlasts_the_choice_of_a_name() {
        let (key, roles) = (Key::new(b"one", None), &resource("roles"));
        let mut signed = key.signed(roles, downstream("generateName"), Provenance::Created);
        signed.set_at(&["metadata", "name"], "t-x7");
        assert_eq!(key.verify(roles, &signed), Some(Provenance::Created));
    }

    #[test]
    fn only_what_is_unchanged_since_before_the_key_is_trusted_unsigned() {
        let object = |minute: u8, version: &str| {
            let created = format!("2030-01-01T00:{minute}:00Z");
            value!({"metadata": {"creationTimestamp": created, "resourceVersion": version}})
        };
        let key = Key::new(b"one", age(&object(11, "50")));
        let trusted =
            [object(10, "9"), object(10, "51"), object(12, "9")].map(|it| key.trusts_unsigned(&it));
        assert_eq!(trusted, [true, false, false]);
    }
}
