//! Finding the login for a registry: pull secrets first, then Docker's configuration and the clouds.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use docker_credential::{CredentialRetrievalError, DockerCredential};
use futures_util::future::BoxFuture;
use kanon_api::trust::{Failure, Provider, SecretName};
use kanon_value::Value;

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
    /// public, and its failure is returned too.
    pub(crate) async fn find_login(&self, location: &Location) -> (Option<Login>, Option<Failure>) {
        let sources = [&location.credentials, &self.options.credentials];
        let mut setback = None;
        for name in sources
            .iter()
            .flat_map(|source| &source.secrets)
            .filter(|_| self.options.secrets.is_some())
        {
            match self.secret(name).await.map(|secret| pull_secret_login(&secret, location)) {
                Ok(None) => {}
                Ok(login) => return (login, setback),
                Err(failure) => setback = Some(failure),
            }
        }
        let named: Vec<Provider> =
            sources.iter().flat_map(|source| &source.providers).copied().collect();
        let is_wanted = |provider: &Provider| {
            named.contains(provider) || named.is_empty() && *provider == Provider::Default
        };
        for provider in Provider::ALL.into_iter().filter(is_wanted) {
            let found = match provider {
                Provider::Default => self.docker_login(&location.host).await,
                cloud => self.cloud_login(cloud, &location.host).await,
            };
            match found {
                Ok(None) => {}
                Ok(login) => return (login, setback),
                Err(failure) => setback = Some(failure),
            }
        }
        (None, setback)
    }

    async fn docker_login(&self, host: &str) -> Result<Option<Login>> {
        let in_home = || self.variable("HOME").map(|home| PathBuf::from(home).join(".docker"));
        let Some(folder) = self.variable("DOCKER_CONFIG").map(PathBuf::from).or_else(in_home)
        else {
            return Ok(None);
        };
        let path = folder.join("config.json");
        let Ok(config) = tokio::fs::read(&path).await else { return Ok(None) };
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

/// As in the kubelet, the most specific entry wins.
fn pull_secret_login(secret: &SecretData, location: &Location) -> Option<Login> {
    let parse = |key: &str| serde_json::from_slice::<Value>(secret.get(key)?).ok();
    let entries = parse(".dockerconfigjson")
        .map(|config| config.at(&["auths"]).clone())
        .or_else(|| parse(".dockercfg"))?;
    let covering = entries.as_map()?.iter().filter(|(server, _)| covers(server, location));
    let (_, entry) =
        covering.max_by_key(|(server, _)| (!server.contains('*'), split_server(server).1.len()))?;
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
        && (prefix.is_empty() || format!("{}/", location.path).starts_with(&format!("{prefix}/")))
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
        let Login::Password { user, .. } = pull_secret_login(&secret, &location)? else { panic!() };
        Some(user)
    }

    #[test]
    fn the_most_specific_entry_wins() {
        for (image, user) in [
            ("nginx", "hub"),
            ("b.corp.test/x", "any"),
            ("a.corp.test/teams/x", "host"),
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
