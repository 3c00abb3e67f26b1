//! Sending a request to a registry, through its redirects and challenges.

use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{Method, StatusCode};
use kanon_api::trust::Failure;
use kanon_value::{Str, Value};
use tokio::time::Instant;
use url::{Origin, Url};

use super::authorization::{Authorization, Challenge};
use super::{Location, Repository};
use crate::Result;
use crate::cache::{Cache, Keep};
use crate::http::{MAX_REDIRECTS, Request, Response, failure_of};

const CHALLENGE_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// What has been learnt about registries.
pub struct Connections {
    /// By host, and whether it may be insecure.
    pub(super) schemes: Cache<(Str, bool), Result<&'static str>>,
    challenges: Cache<(Location, Origin), Challenge>,
    authorizations: Cache<(Location, Origin), Result<Authorization>>,
}

impl Default for Connections {
    fn default() -> Self {
        Self {
            schemes: Cache::new(256),
            challenges: Cache::new(1024),
            authorizations: Cache::new(1024),
        }
    }
}

impl Repository<'_> {
    /// A request for `path` below the repository.
    pub(super) async fn request(self, method: Method, path: &str) -> Result<Request> {
        let Location { host, path: repository, .. } = self.location;
        let url = format!("{}://{host}/v2/{repository}/{path}", self.scheme().await?);
        Ok(Request { route: self.route(), ..Request::new(method, &url)? })
    }

    /// Sends `request`, follows its redirects, and answers each host's challenge.
    pub(super) async fn send(self, mut request: Request) -> Result<Response> {
        let start = request.url.clone();
        for _ in 0..=MAX_REDIRECTS {
            let is_registry = request.url.origin() == start.origin();
            let response = Box::pin(self.send_to_host(&request, is_registry)).await;
            // That another host will not serve us says nothing about the image.
            let response = match response {
                Ok(response) if !is_registry && is_denial(&response) => {
                    return Err(Failure::unavailable(failure(&response, &request.describe())));
                }
                Err(failure) if !is_registry => return Err(Failure::unavailable(failure)),
                response => response?,
            };
            match request.redirected(&response, &|to: &Url| self.may_visit(&start, to))? {
                Some(next) => request = next,
                None => return Ok(response),
            }
        }
        Err(request.too_many_redirects())
    }

    async fn send_to_host(self, request: &Request, is_registry: bool) -> Result<Response> {
        let Connections { challenges, authorizations, .. } = &self.client.connections;
        let (key, started) = ((self.location.clone(), request.url.origin()), Instant::now());
        let send = async |challenge: Option<&Challenge>, denied_at| {
            let Authorization { header, setback } = match challenge {
                Some(challenge) => {
                    let authorize = self.authorize(challenge, request, is_registry, denied_at);
                    authorizations.get_or_renew(&key, Box::pin(authorize)).await?
                }
                None => Authorization::default(),
            };
            let request = match header {
                Some(header) => request.clone().header(AUTHORIZATION, &header)?,
                None => request.clone(),
            };
            Ok::<_, Failure>((request.send(&*self.client.options.transport).await?, setback))
        };
        // Some registries say that a repository is absent to those who may not see it.
        let is_denied = |(response, setback): &(Response, Option<Failure>)| {
            is_denial(response)
                || (response.status() == StatusCode::NOT_FOUND
                    && setback.as_ref().is_some_and(Failure::is_unavailable))
        };
        let mut challenge = challenges.get(&key);
        let mut answer = send(challenge.as_ref(), None).await;
        // The first request only learns the challenge. After a denial, nothing that was kept is used.
        for denied_at in [None, Some(started)].into_iter().skip(usize::from(challenge.is_some())) {
            match &answer {
                Ok(answer) if is_denied(answer) => {
                    challenge = Challenge::of(&answer.0).or(challenge)
                }
                Err(Failure::Refused(_)) => {}
                _ => break,
            }
            let Some(challenge) = &challenge else { break };
            challenges.insert(&key, challenge, Keep::small(CHALLENGE_LIFETIME));
            if denied_at.is_some() {
                authorizations.forget_if(&key, |_, _| true);
            }
            answer = send(Some(challenge), denied_at).await;
        }
        let answer = answer?;
        match (is_denied(&answer), answer) {
            (true, (response, Some(setback))) => {
                Err(Failure::join(&[failure(&response, &request.describe()), setback]))
            }
            (_, (response, _)) => Ok(response),
        }
    }
}

fn is_denial(response: &Response) -> bool {
    matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

pub fn success(response: Response, description: &str) -> Result<Response> {
    if response.status().is_success() { Ok(response) } else { Err(failure(&response, description)) }
}

/// The status, and the registry's own words if it uses the protocol's form for them.
pub fn failure(response: &Response, description: &str) -> Failure {
    let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let status = failure_of(response, description);
    let Some(error) = body.list_at(&["errors"]).first() else { return status };
    let words = format!("{}: {}", error.str_at(&["code"]), error.str_at(&["message"]));
    let words: String = words.chars().filter(|letter| !letter.is_control()).take(200).collect();
    Failure::join(&[status, Failure::Refused(words)])
}
