//! The controller's own identity at Amazon, Google and Azure. Each identity is only ever shown to
//! that cloud's hosts.

mod azure;
mod context;

use std::sync::OnceLock;
use std::time::Duration;

use http::header::AUTHORIZATION;
use http::{HeaderName, Method};
use kanon_api::trust::{Failure, HashAlgorithm, Provider};
use kanon_value::{Str, Value};
use reqsign_core::{Signer, SigningCredential};

use crate::cache::{Cache, Keep};
use crate::credentials::Login;
use crate::http::Request;
use crate::{Client, OrRefuse, Result, pki};

const LOGIN_LIFETIME: Duration = Duration::from_secs(120);
/// Outside its cloud a provider always fails, and slowly; public images should not wait for that each time.
const FAILURE_LIFETIME: Duration = Duration::from_secs(30);

pub struct Clouds {
    amazon: OnceLock<Signer<reqsign_aws_v4::Credential>>,
    google: OnceLock<Signer<reqsign_google::Credential>>,
    logins: Cache<Str, Result<Login>>,
}

impl Default for Clouds {
    fn default() -> Self {
        Self { amazon: OnceLock::new(), google: OnceLock::new(), logins: Cache::new(64) }
    }
}

impl Client {
    /// `None` if `host` is not one of the provider's registries.
    pub(crate) async fn cloud_login(
        &self,
        provider: Provider,
        host: &Str,
    ) -> Result<Option<Login>> {
        let login: futures_util::future::LocalBoxFuture<'_, _> =
            match (provider, amazon_registry(host)) {
                (Provider::Amazon, Some(region)) => Box::pin(self.amazon_login(region)),
                (Provider::Azure, _) if azure::is_registry(host) => {
                    Box::pin(self.azure_login(host))
                }
                (Provider::Google, _)
                    if host == "gcr.io"
                        || host.ends_with(".gcr.io")
                        || host.ends_with(".pkg.dev") =>
                {
                    Box::pin(async {
                        Ok(Login::password("oauth2accesstoken", &self.google_token().await?))
                    })
                }
                (Provider::GitHub, _) if host == "ghcr.io" => {
                    let user = self.variable("GITHUB_ACTOR").unwrap_or("unset");
                    return Ok(self
                        .variable("GITHUB_TOKEN")
                        .map(|token| Login::password(user, token)));
                }
                _ => return Ok(None),
            };
        let load = async {
            let login = login.await.map_err(|failure| {
                Failure::Refused(format!("no {provider:?} credentials: {failure}"))
            });
            let keep = Keep::small(if login.is_ok() { LOGIN_LIFETIME } else { FAILURE_LIFETIME });
            (login, keep)
        };
        self.clouds.logins.get_usable_or_load(host, |_| true, load).await.map(Some)
    }

    async fn amazon_login(&self, region: &str) -> Result<Login> {
        let url = self.amazon_endpoint("api.ecr", region);
        let action = "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken";
        let request = self.amazon_request(&url, "ecr", region, action, &Value::empty_map()).await?;
        let answer = request.json(&*self.options.transport).await?;
        let token = answer
            .list_at(&["authorizationData"])
            .first()
            .map(|data| data.str_at(&["authorizationToken"]));
        token.and_then(Login::decode).ok_or_else(|| Failure::unavailable("ECR gave no token"))
    }

    pub(crate) fn amazon_endpoint(&self, service: &str, region: &str) -> String {
        let country = if region.starts_with("cn-") { ".cn" } else { "" };
        let standard = || format!("https://{service}.{region}.amazonaws.com{country}/");
        self.variable("AWS_ENDPOINT_URL").map_or_else(standard, str::to_owned)
    }

    /// A signed call of one of Amazon's JSON APIs.
    pub(crate) async fn amazon_request(
        &self,
        url: &str,
        service: &str,
        region: &str,
        action: &str,
        body: &Value,
    ) -> Result<Request> {
        use reqsign_aws_v4::{DefaultCredentialProvider, RequestSigner};
        let body = body.to_string();
        let body_hash = hex::encode(pki::hash(HashAlgorithm::Sha256, body.as_bytes()));
        let request = Request::post(url, "application/x-amz-json-1.1", body)?
            .header(HeaderName::from_static("x-amz-target"), action)?
            .header(HeaderName::from_static("x-amz-content-sha256"), &body_hash)?;
        let for_service = || RequestSigner::new(service, region);
        let create = || {
            Signer::new(
                context::new(&self.options),
                DefaultCredentialProvider::new(),
                for_service(),
            )
        };
        sign(
            &self.clouds.amazon.get_or_init(create).clone().with_request_signer(for_service()),
            request,
        )
        .await
    }

    pub(crate) async fn google_token(&self) -> Result<String> {
        use reqsign_google::{DefaultCredentialProvider, RequestSigner};
        let create = || {
            Signer::new(
                context::new(&self.options),
                DefaultCredentialProvider::new(),
                RequestSigner::new(""),
            )
        };
        // The library gives its token only as a header of a request, which is not sent.
        let request = Request::new(Method::GET, "https://www.googleapis.com/")?;
        let request = sign(self.clouds.google.get_or_init(create), request).await?;
        let token = request
            .headers
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        token.map(str::to_owned).ok_or_else(|| Failure::unavailable("Google gave no token"))
    }
}

async fn sign<C: SigningCredential>(signer: &Signer<C>, request: Request) -> Result<Request> {
    let head =
        http::Request::builder().method(request.method.clone()).uri(request.url.as_str()).body(());
    let (mut head, ()) = head.or_refuse("invalid URL")?.into_parts();
    head.headers = request.headers;
    Box::pin(signer.sign(&mut head, None)).await.map_err(Failure::unavailable)?;
    Ok(Request { headers: head.headers, ..request })
}

/// The region of an ECR registry.
fn amazon_registry(host: &str) -> Option<&str> {
    match host.split('.').collect::<Vec<_>>().as_slice() {
        [_, "dkr", "ecr" | "ecr-fips", region, "amazonaws", "com"]
        | [_, "dkr", "ecr", region, "amazonaws", "com", "cn"]
        | [_, "dkr-ecr" | "dkr-ecr-fips", region, "on", "aws"] => Some(region),
        _ => None,
    }
}
