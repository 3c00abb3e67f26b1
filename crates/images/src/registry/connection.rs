//! Reaching a registry: the scheme, authentication, redirects and retries.

use std::time::Duration;

use http::header::{AUTHORIZATION, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{Method, StatusCode};
use kanon_api::trust::Failure;
use kanon_value::{Str, Value};
use url::Url;

use super::{Location, Repository};
use crate::cache::{Cache, Keep};
use crate::credentials::Login;
use crate::http::{Reach, Request, Response, failure_of, header, is_transient};
use crate::{Result, refuse};

const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(300)];
const MAX_RETRY_AFTER: Duration = Duration::from_secs(1);
const SCHEME_LIFETIME: Duration = Duration::from_secs(600);
const AUTHORIZATION_LIFETIME: Duration = Duration::from_secs(240);

/// What has been learnt about registries.
pub struct Connections {
    schemes: Cache<Str, Result<&'static str>>,
    authorizations: Cache<Location, Result<Authorization>>,
}

impl Default for Connections {
    fn default() -> Self {
        Self { schemes: Cache::new(256), authorizations: Cache::new(1024) }
    }
}

#[derive(Clone)]
struct Authorization {
    header: Option<String>,
    /// Why a source of credentials gave none, to explain a denial.
    setback: Option<Failure>,
}

impl Repository<'_> {
    /// A request for `path` below the repository.
    pub(super) async fn request(self, method: Method, path: &str) -> Result<Request> {
        let Location { host, path: repository, .. } = self.location;
        Request::new(method, &format!("{}://{host}/v2/{repository}/{path}", self.scheme().await?))
    }

    fn is_insecure(self) -> bool {
        self.location.credentials.allow_insecure || self.client.options.credentials.allow_insecure
    }

    async fn scheme(self) -> Result<&'static str> {
        let host = &self.location.host;
        // As in other registry clients, plain HTTP needs no permission within a private network.
        let [first, second] = match Reach::of(&Request::get(&format!("https://{host}/"))?.url) {
            Reach::Loopback => ["http", "https"],
            Reach::LinkLocal => return Ok("https"),
            Reach::Public if !self.is_insecure() => return Ok("https"),
            Reach::Private | Reach::Public => ["https", "http"],
        };
        let ping = async |scheme: &'static str| {
            let request = Request::get(&format!("{scheme}://{host}/v2/"))?;
            let description = request.describe();
            match self.client.options.transport.send(request).await?.status() {
                // How a TLS server answers plain HTTP.
                StatusCode::BAD_REQUEST => {
                    Err(Failure::Unavailable(format!("{description}: 400 Bad Request")))
                }
                _ => Ok(scheme),
            }
        };
        let probe = async {
            match ping(first).await {
                Err(failure) => {
                    ping(second).await.map_err(|other| Failure::join(&[failure, other]))
                }
                reached => reached,
            }
        };
        self.client.connections.schemes.get_or_load(host, SCHEME_LIFETIME, Box::pin(probe)).await
    }

    /// A registry is named by whoever creates a Pod, so it may not send us to another plain HTTP
    /// server, or to this machine's own.
    pub(super) fn may_visit(self, from: &Url, to: &Url) -> bool {
        let may_be_plain =
            self.is_insecure() || (from.scheme() == "http" && from.host() == to.host());
        let is_reachable = match Reach::of(to) {
            Reach::Loopback => Reach::of(from) == Reach::Loopback,
            Reach::LinkLocal => false,
            Reach::Private | Reach::Public => true,
        };
        is_reachable && (to.scheme() == "https" || (to.scheme() == "http" && may_be_plain))
    }

    /// Sends `request`, and logs in if the registry asks.
    pub(super) async fn send(self, request: Request) -> Result<Response> {
        let authorizations = &self.client.connections.authorizations;
        let known = authorizations.get(self.location).and_then(|known| known.ok()?.header);
        let response = self.send_as(request.clone(), known.as_deref()).await?;
        let Some(challenge) =
            header(&response, WWW_AUTHENTICATE).filter(|_| response.status() == 401)
        else {
            return Ok(response);
        };
        let authorize = Box::pin(async {
            let authorization = self.authorize(challenge, &request).await;
            let keep =
                if authorization.is_ok() { Keep::small(AUTHORIZATION_LIFETIME) } else { Keep::NOT };
            (authorization, keep)
        });
        let is_new =
            |kept: &Result<Authorization>| kept.as_ref().is_ok_and(|kept| kept.header != known);
        let Authorization { header, setback } =
            authorizations.get_usable_or_load(self.location, is_new, authorize).await?;
        let description = request.describe();
        let response = if header.is_some() {
            self.send_as(request, header.as_deref()).await?
        } else {
            response
        };
        match setback {
            Some(setback) if matches!(response.status().as_u16(), 401 | 403) => {
                Err(Failure::join(&[failure(&response, &description), setback]))
            }
            _ => Ok(response),
        }
    }

    async fn send_as(self, mut request: Request, authorization: Option<&str>) -> Result<Response> {
        if let Some(authorization) = authorization {
            request = request.header(AUTHORIZATION, authorization)?;
        }
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            let allowed = |to: &Url| self.may_visit(&request.url, to);
            let response =
                Box::pin(request.clone().follow(&*self.client.options.transport, &allowed)).await?;
            let asked = header(&response, RETRY_AFTER)
                .and_then(|seconds| seconds.parse().ok())
                .map(Duration::from_secs);
            match delays.next().map(|delay| asked.unwrap_or(delay)) {
                Some(delay) if is_transient(response.status()) && delay <= MAX_RETRY_AFTER => {
                    tokio::time::sleep(delay).await
                }
                _ => return Ok(response),
            }
        }
    }

    async fn authorize(self, challenge: &str, denied: &Request) -> Result<Authorization> {
        let (login, setback) = self.client.find_login(self.location).await;
        let (scheme, parameters) = challenge.split_once(' ').unwrap_or((challenge, ""));
        let header = match &login {
            Some(Login::Bearer(token)) => Some(format!("Bearer {token}")),
            _ if scheme.eq_ignore_ascii_case("bearer") => {
                match self.token(parameters, login.as_ref(), denied).await {
                    Ok(token) => Some(format!("Bearer {token}")),
                    Err(failure) => {
                        return Err(Failure::join(&Vec::from_iter(
                            [failure].into_iter().chain(setback),
                        )));
                    }
                }
            }
            _ => login.as_ref().and_then(Login::basic),
        };
        Ok(Authorization { header, setback })
    }

    async fn token(
        self,
        challenge: &str,
        login: Option<&Login>,
        denied: &Request,
    ) -> Result<String> {
        let realm = Url::parse(parameter(challenge, "realm"))
            .ok()
            .filter(|realm| self.may_visit(&denied.url, realm));
        let Some(mut realm) = realm else {
            refuse!("{}: the registry names no secure token service", denied.describe())
        };
        let actions =
            if matches!(denied.method, Method::GET | Method::HEAD) { "pull" } else { "pull,push" };
        let scope = format!("repository:{}:{actions}", self.location.path);
        let wanted = [("service", parameter(challenge, "service")), ("scope", &scope)];
        let request = if let Some(Login::Refresh(token)) = login {
            let grant =
                [("grant_type", "refresh_token"), ("refresh_token", token), ("client_id", "kanon")];
            Request::form(realm.as_str(), &[&wanted[..], &grant].concat())?
        } else {
            realm.query_pairs_mut().extend_pairs(wanted);
            Request::get(realm.as_str())?
        };
        let description = request.describe();
        let response = self.send_as(request, login.and_then(Login::basic).as_deref()).await?;
        let answer: Value =
            serde_json::from_slice(success(response, &description)?.body()).unwrap_or_default();
        let token = ["token", "access_token"]
            .into_iter()
            .map(|key| answer.str_at(&[key]))
            .find(|token| !token.is_empty());
        token
            .map(str::to_owned)
            .ok_or_else(|| Failure::Unavailable(format!("{description}: the answer has no token")))
    }
}

pub fn success(response: Response, description: &str) -> Result<Response> {
    if response.status().is_success() { Ok(response) } else { Err(failure(&response, description)) }
}

/// The status, and the registry's own words if it uses the protocol's form for them.
pub fn failure(response: &Response, description: &str) -> Failure {
    let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let status = failure_of(response.status(), description);
    let Some(error) = body.list_at(&["errors"]).first() else { return status };
    let words = format!("{}: {}", error.str_at(&["code"]), error.str_at(&["message"]));
    let words: String = words.chars().filter(|letter| !letter.is_control()).take(200).collect();
    Failure::join(&[status, Failure::Refused(words)])
}

/// The value of `name` in a challenge such as `realm="…",service="…"`.
fn parameter<'a>(mut challenge: &'a str, name: &str) -> &'a str {
    while let Some((key, rest)) = challenge.split_once('=') {
        let (value, rest) = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"'),
            None => rest.split_once(','),
        }
        .unwrap_or((rest, ""));
        if key.trim_matches([',', ' ']).eq_ignore_ascii_case(name) {
            return value;
        }
        challenge = rest;
    }
    ""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_may_have_commas_in_its_values() {
        let challenge =
            r#"scope="repository:a:pull,push", Realm="https://auth.test/t?a=b",service=hub"#;
        let found = ["realm", "service", "error"].map(|name| parameter(challenge, name));
        assert_eq!(found, ["https://auth.test/t?a=b", "hub", ""]);
    }
}
