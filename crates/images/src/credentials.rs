//! Finding the login for a registry: pull secrets first, then Docker's configuration and the clouds.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::future::BoxFuture;
use kanon_api::trust::{Failure, Provider, SecretName};
use kanon_value::Value;
use tokio::time::Instant;

use crate::client::summarise;
use crate::registry::Location;
use crate::{Client, Result, decode_base64, encode_base64};

/// Long enough to serve a burst of Pods, short enough that a replaced key stops working at once.
const SECRET_LIFETIME: Duration = Duration::from_secs(5);

pub type SecretData = BTreeMap<String, Vec<u8>>;

/// The cluster's Secrets.
pub trait Secrets: Send + Sync {
    /// One that is absent or forbidden is [`Failure::Refused`].
    fn read<'a>(&'a self, name: &'a SecretName) -> BoxFuture<'a, Result<SecretData>>;
}

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq)]
pub(crate) enum Login {
    Password {
        user: String,
        password: String,
    },
    /// Exchanged for a token at the registry's token service.
    Refresh(String),
    Bearer(String),
}

impl Login {
    pub fn password(user: &str, password: &str) -> Self {
        Self::Password { user: user.into(), password: password.into() }
    }

    /// Reads `user:password` in base64.
    pub fn decode(encoded: &str) -> Option<Self> {
        let text = String::from_utf8(decode_base64(encoded, "the login").ok()?).ok()?;
        text.split_once(':').map(|(user, password)| Self::password(user, password))
    }

    pub fn basic(&self) -> Option<String> {
        let Self::Password { user, password } = self else { return None };
        Some(format!("Basic {}", encode_base64(format!("{user}:{password}"))))
    }
}

impl Client {
    pub(crate) async fn secret(&self, name: &SecretName) -> Result<Arc<SecretData>> {
        let Some(secrets) = &self.options.secrets else {
            return Err(Failure::Unavailable(format!(
                "Secret {} cannot be read without a cluster",
                name.name
            )));
        };
        self.secrets
            .get_or_load(name, SECRET_LIFETIME, async { secrets.read(name).await.map(Arc::new) })
            .await
    }

    /// The first login that there is. A source that fails is passed over, since the image may be
    /// public, and its failure is returned too. Nothing is used that was read before `denied_at`.
    pub(crate) async fn find_login(
        &self,
        location: &Location,
        denied_at: Option<Instant>,
    ) -> (Option<Login>, Option<Failure>) {
        let sources = [&location.credentials, &self.options.credentials];
        let mut failures = Vec::new();
        let setback = |failures: Vec<Failure>| (!failures.is_empty()).then(|| summarise(failures));
        for source in sources.iter().filter(|_| self.options.secrets.is_some()) {
            let mut found = Vec::new();
            for name in &source.secrets {
                self.secrets.forget_if(name, |_, loaded| Some(loaded) < denied_at);
                match self.secret(name).await {
                    Ok(secret) => found.extend(pull_secret_logins(&secret, location)),
                    Err(failure) => failures.push(failure),
                }
            }
            if let Some(login) = most_specific(found) {
                return (Some(login), setback(failures));
            }
        }
        let named: Vec<Provider> =
            sources.iter().flat_map(|source| &source.providers).copied().collect();
        let is_wanted = |provider: &Provider| {
            named.contains(provider) || named.is_empty() && *provider == Provider::Default
        };
        for provider in Provider::ALL.into_iter().filter(is_wanted) {
            let found = match provider {
                Provider::Default => self.docker_login(location).await,
                cloud => self.cloud_login(cloud, &location.host, denied_at).await,
            };
            match found {
                Ok(None) => {}
                Ok(login) => return (login, setback(failures)),
                Err(failure) => failures.push(failure),
            }
        }
        (None, setback(failures))
    }

    /// The first that exists of Docker's file and Podman's.
    async fn docker_config(&self) -> Option<(PathBuf, Vec<u8>)> {
        let named = |name| self.options.variable(name).map(PathBuf::from);
        let in_home = |folder| named("HOME").map(|home| home.join(folder));
        let podman = |folder: PathBuf| folder.join("containers/auth.json");
        let paths = [
            named("DOCKER_CONFIG").or_else(|| in_home(".docker")).map(|it| it.join("config.json")),
            named("REGISTRY_AUTH_FILE"),
            named("XDG_RUNTIME_DIR").map(podman),
            named("XDG_CONFIG_HOME").or_else(|| in_home(".config")).map(podman),
        ];
        for path in paths.into_iter().flatten() {
            if let Ok(config) = tokio::fs::read(&path).await {
                return Some((path, config));
            }
        }
        None
    }

    async fn docker_login(&self, location: &Location) -> Result<Option<Login>> {
        let Some((path, config)) = self.docker_config().await else { return Ok(None) };
        // Podman keeps logins for single repositories too, which the library does not look for.
        let listed = serde_json::from_slice::<Value>(&config).unwrap_or_default();
        let mut narrow = logins_among(listed.at(&["auths"]), location);
        narrow.retain(|((_, path_length), _)| *path_length > 0);
        if let Some(login) = most_specific(narrow) {
            return Ok(Some(login));
        }
        let host = location.host.as_str();
        let server =
            if host == "index.docker.io" { "https://index.docker.io/v1/" } else { host }.to_owned();
        let find =
            move || docker_credential::get_credential_from_reader(config.as_slice(), &server);
        let cause = match kanon_runtime::tasks::blocking_isolated(find)
            .await
            .map_err(Failure::unavailable)?
        {
            Ok(DockerCredential::IdentityToken(token)) => return Ok(Some(Login::Refresh(token))),
            Ok(DockerCredential::UsernamePassword(user, password)) => {
                return Ok(Some(Login::Password { user, password }));
            }
            Err(CredentialRetrievalError::NoCredentialConfigured) => return Ok(None),
            // Its output may hold a secret.
            Err(CredentialRetrievalError::HelperFailure { helper, .. }) => {
                format!("{helper} gave no credentials")
            }
            Err(error) => error.to_string(),
        };
        Err(Failure::Refused(format!("{}: {cause}", path.display())))
    }
}

/// An exact host comes before a pattern, and then a longer path before a shorter.
type Specificity = (bool, usize);

/// As in the kubelet, the most specific entry of all Secrets wins, and of equals the first.
fn most_specific(logins: Vec<(Specificity, Login)>) -> Option<Login> {
    logins.into_iter().rev().max_by_key(|(specificity, _)| *specificity).map(|(_, login)| login)
}

fn pull_secret_logins(secret: &SecretData, location: &Location) -> Vec<(Specificity, Login)> {
    let parse = |key: &str| serde_json::from_slice::<Value>(secret.get(key)?).ok();
    let entries = parse(".dockerconfigjson")
        .map(|config| config.at(&["auths"]).clone())
        .or_else(|| parse(".dockercfg"))
        .unwrap_or_default();
    logins_among(&entries, location)
}

fn logins_among(entries: &Value, location: &Location) -> Vec<(Specificity, Login)> {
    let covering = entries.as_map().into_iter().flatten().filter(|it| covers(&it.0, location));
    let ranked = covering.filter_map(|(server, entry)| {
        Some(((!server.contains('*'), split_server(server).1.len()), login_of(entry)?))
    });
    ranked.collect()
}

fn login_of(entry: &Value) -> Option<Login> {
    let field = |key| Some(entry.str_at(&[key])).filter(|value| !value.is_empty());
    (field("registrytoken").map(|token| Login::Bearer(token.into())))
        .or_else(|| field("identitytoken").map(|token| Login::Refresh(token.into())))
        .or_else(|| Login::decode(field("auth")?))
        .or_else(|| Some(Login::password(field("username")?, field("password")?)))
}

/// The host and the repository prefix of a key in Docker's configuration.
fn split_server(server: &str) -> (&str, &str) {
    let server = server.split_once("://").map_or(server, |(_, rest)| rest).trim_end_matches('/');
    let (host, path) = server.split_once('/').unwrap_or((server, ""));
    let host =
        if matches!(host, "docker.io" | "registry-1.docker.io") { "index.docker.io" } else { host };
    (host, if matches!(path, "v1" | "v2") { "" } else { path })
}

fn covers(server: &str, location: &Location) -> bool {
    let (host, prefix) = split_server(server);
    let labels = || [host, &location.host].map(|host| host.split(['.', ':']));
    let [wanted, found] = labels();
    labels().map(Iterator::count).is_sorted_by(|a, b| a == b)
        && wanted.zip(found).all(|(wanted, found)| kanon_value::wildcard::matches(wanted, found))
        && location.path.starts_with(prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user_for(image: &str) -> Option<String> {
        let config = r#"{"auths": {
            "https://index.docker.io/v1/": {"auth": "aHViOnA6cQ=="},
            "*.corp.test": {"username": "any", "password": "p"},
            "a.corp.test": {"username": "host", "password": "p"},
            "a.corp.test/team": {"username": "team", "password": "p"}}}"#;
        let secret = SecretData::from([(".dockerconfigjson".into(), config.into())]);
        let (location, _) = Location::parse(image, &Default::default()).unwrap();
        let login = most_specific(pull_secret_logins(&secret, &location))?;
        let Login::Password { user, .. } = login else { panic!() };
        Some(user)
    }

    #[test]
    fn the_most_specific_entry_wins() {
        for (image, user) in [
            ("nginx", "hub"),
            ("b.corp.test/x", "any"),
            ("a.corp.test/other/x", "host"),
            ("a.corp.test/teams/x", "team"),
            ("a.corp.test/team/x", "team"),
        ] {
            assert_eq!(user_for(image).as_deref(), Some(user), "{image}");
        }
    }

    #[test]
    fn a_login_stays_with_its_host() {
        for image in
            ["a.corp.test.other.test/x", "x.b.corp.test/x", "a.corp.test:8443/x", "corp.test/x"]
        {
            assert_eq!(user_for(image), None, "{image}");
        }
    }
}
