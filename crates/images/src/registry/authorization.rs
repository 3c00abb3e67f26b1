//! Answering a registry's challenge, with a login or with a token bought for one.

use std::time::Duration;

use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{Method, StatusCode};
use kanon_api::trust::Failure;
use kanon_value::Value;
use tokio::time::Instant;
use url::Url;

use super::Repository;
use super::connection::{failure, success};
use crate::credentials::Login;
use crate::http::{Request, Response, lifetime_of};
use crate::{Result, refuse};

/// For a password, and for a token whose service does not say. One that ends sooner is replaced
/// when it is denied.
const USUAL_LIFETIME: Duration = Duration::from_secs(240);

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Challenge {
    Basic,
    Bearer { realm: String, service: String, scope: String },
}

impl Challenge {
    /// The first of a 401's challenges that we can answer.
    pub fn of(response: &Response) -> Option<Self> {
        let headers = response.headers().get_all(WWW_AUTHENTICATE).iter();
        let challenges = headers
            .filter(|_| response.status() == StatusCode::UNAUTHORIZED)
            .filter_map(|header| header.to_str().ok())
            .flat_map(|header| http_auth::ChallengeParser::new(header).map_while(|it| it.ok()));
        challenges.into_iter().find_map(|challenge| {
            let parameter = |wanted| {
                let found = challenge.params.iter().find(|it| it.0.eq_ignore_ascii_case(wanted));
                found.map(|(_, value)| value.to_unescaped()).unwrap_or_default()
            };
            match challenge.scheme.to_ascii_lowercase().as_str() {
                "basic" => Some(Self::Basic),
                "bearer" => Some(Self::Bearer {
                    realm: parameter("realm"),
                    service: parameter("service"),
                    scope: parameter("scope"),
                }),
                _ => None,
            }
        })
    }
}

#[derive(Clone, Default)]
pub(super) struct Authorization {
    pub header: Option<String>,
    /// Why a source of credentials gave none, to explain a denial.
    pub setback: Option<Failure>,
}

impl Repository<'_> {
    /// Only the registry itself gets a login, and not a host that it redirects to. `denied_at` is
    /// when the credentials that were kept proved to be of no use.
    pub(super) async fn authorize(
        self,
        challenge: &Challenge,
        request: &Request,
        is_registry: bool,
        denied_at: Option<Instant>,
    ) -> Result<(Authorization, Duration)> {
        let (mut login, mut setback) = if is_registry {
            self.client.find_login(self.location, denied_at).await
        } else {
            (None, None)
        };
        if !self.may_log_in_at(&request.url) && login.take().is_some() {
            self.forget_scheme();
            setback = Some(Failure::refused(
                "credentials are sent over plain HTTP only with allowInsecureRegistry",
            ));
        }
        let (header, lifetime) = match (&login, challenge) {
            (Some(Login::Bearer(token)), _) => (Some(format!("Bearer {token}")), USUAL_LIFETIME),
            (_, Challenge::Basic) => (login.as_ref().and_then(Login::basic), USUAL_LIFETIME),
            (_, Challenge::Bearer { realm, service, scope }) => {
                let token = self.token(realm, service, scope, login.as_ref(), request).await;
                let (token, lifetime) = token.map_err(|failure| {
                    Failure::join(&Vec::from_iter([failure].into_iter().chain(setback.clone())))
                })?;
                (Some(format!("Bearer {token}")), lifetime)
            }
        };
        Ok((Authorization { header, setback }, lifetime))
    }

    async fn token(
        self,
        realm: &str,
        service: &str,
        named_scope: &str,
        login: Option<&Login>,
        denied: &Request,
    ) -> Result<(String, Duration)> {
        let realm = Url::parse(realm).ok().filter(|realm| self.may_visit(&denied.url, realm));
        let Some(mut realm) = realm else {
            refuse!("{}: the registry names no secure token service", denied.describe())
        };
        let actions =
            if matches!(denied.method, Method::GET | Method::HEAD) { "pull" } else { "pull,push" };
        let own_scope = format!("repository:{}:{actions}", self.location.path);
        // Some services read only the first scope, and a gateway may know the repository by another name.
        let scopes = named_scope.split_whitespace().filter(|scope| *scope != own_scope);
        let scopes = Vec::from_iter(scopes.chain([own_scope.as_str()]));
        let ask = async |request: Request| {
            let request = Request { route: self.route(), ..request };
            let origin = request.url.origin();
            let allowed = |to: &Url| self.may_visit(&denied.url, to);
            let (last, response) =
                request.follow(&*self.client.options.transport, &allowed).await?;
            // Another host was not shown the login, so its refusal is not one of that login.
            if last.url.origin() != origin && !response.status().is_success() {
                return Err(Failure::unavailable(failure(&response, &last.describe())));
            }
            Ok((response, last.describe()))
        };
        if let Some(Login::Refresh(token)) = login {
            let fields = [
                ("service", service),
                ("scope", &scopes.join(" ")),
                ("grant_type", "refresh_token"),
                ("refresh_token", token),
                ("client_id", "kanon"),
            ];
            let (response, description) = ask(Request::form(realm.as_str(), &fields)?).await?;
            // Not every token service knows OAuth's form.
            if response.status() != StatusCode::NOT_FOUND {
                return read_token(response, &description);
            }
        }
        let scopes = scopes.iter().map(|scope| ("scope", scope));
        realm.query_pairs_mut().append_pair("service", service).extend_pairs(scopes);
        let mut request = Request::get(realm.as_str())?;
        if let Some(basic) = login.and_then(Login::basic) {
            request = request.header(AUTHORIZATION, &basic)?;
        }
        let (response, description) = ask(request).await?;
        read_token(response, &description)
    }
}

fn read_token(response: Response, description: &str) -> Result<(String, Duration)> {
    let answer: Value =
        serde_json::from_slice(success(response, description)?.body()).unwrap_or_default();
    let tokens = ["token", "access_token"].map(|key| answer.str_at(&[key]));
    match tokens.into_iter().find(|token| !token.is_empty()) {
        Some(token) => Ok((token.to_owned(), lifetime_of(&answer).unwrap_or(USUAL_LIFETIME))),
        None => Err(Failure::Unavailable(format!("{description}: the answer has no token"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_known_challenge_counts_and_its_values_may_have_commas() {
        let response = http::Response::builder()
            .status(401)
            .header(WWW_AUTHENTICATE, "Negotiate")
            .header(
                WWW_AUTHENTICATE,
                r#"NTLM, Bearer scope="repository:a:pull,push", Realm="https://a.test/t?a=b",service=hub"#,
            );
        let expected = Challenge::Bearer {
            realm: "https://a.test/t?a=b".into(),
            service: "hub".into(),
            scope: "repository:a:pull,push".into(),
        };
        assert_eq!(Challenge::of(&response.body(Default::default()).unwrap()), Some(expected));
    }
}
