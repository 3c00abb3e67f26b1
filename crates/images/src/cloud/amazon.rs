//! Amazon's credentials, its signed calls, and logins for ECR.

use std::time::Duration;

use http::HeaderName;
use kanon_api::trust::{Failure, HashAlgorithm};
use kanon_value::Value;
use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider,
    ECSCredentialProvider, RequestSigner,
};
use reqsign_core::ProvideCredential;

use super::{Search, sign, time_until};
use crate::credentials::Login;
use crate::http::Request;
use crate::{Client, Result, pki};

const FULL_URI: &str = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
const RELATIVE_URI: &str = "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI";
pub const METADATA_VARIABLES: [&str; 3] =
    [FULL_URI, RELATIVE_URI, "AWS_EC2_METADATA_SERVICE_ENDPOINT"];
/// For keys that do not expire, since their file may change, and for a login that does not say.
const USUAL_LIFETIME: Duration = Duration::from_secs(900);
/// Each partition's domain, by how its regions' names start.
const PARTITIONS: [(&str, &str); 7] = [
    ("cn-", "amazonaws.com.cn"),
    ("eusc-", "amazonaws.eu"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
    ("eu-isoe-", "cloud.adc-e.uk"),
    ("us-isof-", "csp.hci.ic.gov"),
    ("", "amazonaws.com"),
];
const DUAL_STACK_DOMAINS: [&str; 2] = ["on.aws", "on.amazonwebservices.com.cn"];

#[derive(Clone, Copy, PartialEq)]
pub enum Ecr<'a> {
    Private { region: &'a str, is_fips: bool },
    Public,
}

impl<'a> Ecr<'a> {
    pub fn of(host: &'a str) -> Option<Self> {
        if matches!(host, "public.ecr.aws" | "ecr-public.aws.com") {
            return Some(Self::Public);
        }
        let (account, rest) = host.split_once('.')?;
        let rest = rest.strip_prefix("dkr.ecr").or_else(|| rest.strip_prefix("dkr-ecr"))?;
        let (variant, rest) = rest.split_once('.')?;
        let (region, domain) = rest.split_once('.')?;
        let is_amazons = account.len() == 12
            && account.bytes().all(|byte| byte.is_ascii_digit())
            && matches!(variant, "" | "-fips")
            && (domain == domain_of(region) || DUAL_STACK_DOMAINS.contains(&domain));
        is_amazons.then_some(Self::Private { region, is_fips: !variant.is_empty() })
    }
}

fn domain_of(region: &str) -> &'static str {
    PARTITIONS.iter().find(|(start, _)| region.starts_with(start)).map_or("", |(_, domain)| domain)
}

impl Client {
    pub(super) async fn amazon_login(&self, ecr: Ecr<'_>) -> Result<(Login, Duration)> {
        const PRIVATE: &str = "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken";
        let (host, service, region, action) = match ecr {
            Ecr::Private { region, is_fips: false } => ("api.ecr", "ecr", region, PRIVATE),
            Ecr::Private { region, is_fips: true } => ("ecr-fips", "ecr", region, PRIVATE),
            Ecr::Public => (
                "api.ecr-public",
                "ecr-public",
                "us-east-1",
                "SpencerFrontendService.GetAuthorizationToken",
            ),
        };
        let url = self.amazon_endpoint(host, region);
        let request =
            self.amazon_request(&url, service, region, action, &Value::empty_map()).await?;
        let answer = request.json(&*self.options.transport).await?;
        // Only the private API gives a list.
        let data = answer.at(&["authorizationData"]);
        let data = data.as_list().and_then(<[_]>::first).unwrap_or(data);
        let login = Login::decode(data.str_at(&["authorizationToken"]));
        let end = data.at(&["expiresAt"]).as_f64();
        let lifetime = end.map_or(USUAL_LIFETIME, |second| time_until(second as i64));
        Ok((login.ok_or_else(|| Failure::unavailable("ECR gave no token"))?, lifetime))
    }

    pub(crate) fn amazon_endpoint(&self, service: &str, region: &str) -> String {
        let standard = || format!("https://{service}.{region}.{}/", domain_of(region));
        self.options.variable("AWS_ENDPOINT_URL").map_or_else(standard, str::to_owned)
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
        let body = body.to_string();
        let body_hash = hex::encode(pki::hash(HashAlgorithm::Sha256, body.as_bytes()));
        let request = Request::post(url, "application/x-amz-json-1.1", body)?
            .header(HeaderName::from_static("x-amz-target"), action)?
            .header(HeaderName::from_static("x-amz-content-sha256"), &body_hash)?;
        let search = Search::new(&self.options, &self.clouds.amazon_metadata);
        let find = Box::pin(self.amazon_credential(&search));
        let credential = self.clouds.amazon.get_or_renew(&(), find).await?;
        sign(&search, RequestSigner::new(service, region), &credential, request).await
    }

    /// The library's chain passes over a source that fails. But a Pod that was given a role must
    /// not get its node's instead.
    async fn amazon_credential(&self, search: &Search) -> Result<(Credential, Duration)> {
        let is_set = |name| self.options.variable(name).is_some();
        let (context, has_keys) =
            (&search.context, is_set("AWS_ACCESS_KEY_ID") || is_set("AWS_PROFILE"));
        let found = if !has_keys && is_set("AWS_WEB_IDENTITY_TOKEN_FILE") {
            AssumeRoleWithWebIdentityCredentialProvider::new().provide_credential(context).await
        } else if !has_keys && (is_set(FULL_URI) || is_set(RELATIVE_URI)) {
            ECSCredentialProvider::new().provide_credential(context).await
        } else {
            DefaultCredentialProvider::new().provide_credential(context).await
        };
        let credential = search.conclude(found)?;
        let end = credential.expires_in.map(|end| time_until(end.as_second()));
        Ok((credential, end.unwrap_or(USUAL_LIFETIME)))
    }
}
