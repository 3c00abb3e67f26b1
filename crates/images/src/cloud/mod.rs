//! The controller's own identity at Amazon, Google and Azure. Each identity is only ever shown to
//! that cloud's hosts.

mod amazon;
mod azure;
mod context;
mod google;
mod metadata;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use kanon_api::trust::{Failure, Provider};
use kanon_value::Str;
use reqsign_core::SignRequest;
use tokio::time::Instant;

use self::amazon::Ecr;
use self::context::Search;
use self::metadata::MetadataServer;
use crate::cache::{Cache, Keep};
use crate::credentials::Login;
use crate::http::Request;
use crate::{Client, Options, OrRefuse, Result, deadline};

/// Outside its cloud a provider always fails, and slowly. Public images should not wait for that
/// each time, so it is asked again only for an image that is denied.
const FAILURE_LIFETIME: Duration = Duration::from_secs(30);
/// A denied login may have been revoked, but anyone can cause denials.
const SHORTEST_LOGIN: Duration = Duration::from_secs(60);
const PUBLIC_LOGIN_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Clouds {
    amazon: Cache<(), Result<reqsign_aws_v4::Credential>>,
    google: Cache<(), Result<String>>,
    /// By audience.
    azure: Cache<String, Result<String>>,
    /// By registry.
    logins: Cache<Str, Result<Login>>,
    amazon_metadata: Arc<MetadataServer>,
    google_metadata: Arc<MetadataServer>,
    azure_metadata: Arc<MetadataServer>,
}

impl Clouds {
    pub fn new(options: &Options) -> Self {
        let server = |names: &[&str]| {
            Arc::new(MetadataServer::new(names.iter().any(|it| options.variable(it).is_some())))
        };
        Self {
            amazon: Cache::new(1),
            google: Cache::new(1),
            azure: Cache::new(8),
            logins: Cache::new(64),
            amazon_metadata: server(&amazon::METADATA_VARIABLES),
            google_metadata: server(&["GCE_METADATA_HOST"]),
            azure_metadata: server(&["AZURE_POD_IDENTITY_AUTHORITY_HOST"]),
        }
    }
}

impl Client {
    /// `None` if `host` is not one of the provider's registries.
    pub(crate) async fn cloud_login(
        &self,
        provider: Provider,
        host: &Str,
        denied_at: Option<Instant>,
    ) -> Result<Option<Login>> {
        let ecr = Ecr::of(host);
        let login: LocalBoxFuture<'_, _> = match (provider, ecr) {
            (Provider::Amazon, Some(Ecr::Public)) => Box::pin(async {
                let login = deadline::briefly(PUBLIC_LOGIN_TIMEOUT, self.amazon_login(Ecr::Public));
                login.await.unwrap_or_else(|| Err(Failure::unavailable("no answer in time")))
            }),
            (Provider::Amazon, Some(ecr)) => Box::pin(self.amazon_login(ecr)),
            (Provider::Azure, _) if azure::is_registry(host) => Box::pin(self.azure_login(host)),
            (Provider::Google, _) if google::is_registry(host) => Box::pin(self.google_login()),
            (Provider::GitHub, _) if host == "ghcr.io" => {
                let user = self.options.variable("GITHUB_ACTOR").unwrap_or("unset");
                let token = self.options.variable("GITHUB_TOKEN");
                return Ok(token.map(|token| Login::password(user, token)));
            }
            _ => return Ok(None),
        };
        let logins = &self.clouds.logins;
        if let Some(denied_at) = denied_at {
            logins.forget_if(host, |login, loaded| {
                loaded + login.as_ref().map_or(Duration::ZERO, |_| SHORTEST_LOGIN) <= denied_at
            });
        }
        let was_kept = logins.get(host).is_some();
        let login = logins.get_or_renew(host, login).await;
        if login.is_err() && !was_kept {
            logins.insert(host, &login, Keep::small(FAILURE_LIFETIME));
        }
        match login {
            // Everything there is public. A login only raises the rate limit.
            Err(_) if ecr == Some(Ecr::Public) => Ok(None),
            Err(failure) => Err(failure.context(format_args!("no {provider:?} credentials"))),
            Ok(login) => Ok(Some(login)),
        }
    }
}

async fn sign<S: SignRequest>(
    search: &Search,
    signer: S,
    credential: &S::Credential,
    request: Request,
) -> Result<Request> {
    let head =
        http::Request::builder().method(request.method.clone()).uri(request.url.as_str()).body(());
    let (mut head, ()) = head.or_refuse("invalid URL")?.into_parts();
    head.headers = request.headers;
    let signed = Box::pin(signer.sign_request(&search.context, &mut head, Some(credential), None));
    search.conclude(signed.await.map(Some))?;
    Ok(Request { headers: head.headers, ..request })
}

fn time_until(second: i64) -> Duration {
    let left = second.saturating_sub(jiff::Timestamp::now().as_second());
    Duration::from_secs(left.try_into().unwrap_or_default())
}
