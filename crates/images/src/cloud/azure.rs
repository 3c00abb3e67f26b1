//! Microsoft Entra tokens: by workload identity, client secret or managed identity, in that order.

use std::time::Duration;

use http::HeaderName;

use crate::credentials::Login;
use crate::http::{Request, json_of, lifetime_of};
use crate::{Client, OrRefuse, Result, refuse};

/// What Azure documents for a registry's refresh token.
const LOGIN_LIFETIME: Duration = Duration::from_secs(3 * 3600);
/// The user name that goes with a registry's refresh token.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";
const MANAGED_IDENTITY: &str = "http://169.254.169.254";

/// The audience of the tokens that the registry `host` takes.
fn audience(host: &str) -> Option<&'static str> {
    match host.split_once(".azurecr.")?.1 {
        "io" => Some("https://management.azure.com"),
        "cn" => Some("https://management.chinacloudapi.cn"),
        "us" => Some("https://management.usgovcloudapi.net"),
        _ => None,
    }
}

pub fn is_registry(host: &str) -> bool {
    audience(host).is_some()
}

impl Client {
    pub(super) async fn azure_login(&self, host: &str) -> Result<(Login, Duration)> {
        let token = self.azure_token(audience(host).unwrap_or_default()).await?;
        let fields = [("grant_type", "access_token"), ("service", host), ("access_token", &token)];
        let answer = Request::form(&format!("https://{host}/oauth2/exchange"), &fields)?
            .json(&*self.options.transport)
            .await?;
        Ok((Login::password(TOKEN_USER, answer.str_at(&["refresh_token"])), LOGIN_LIFETIME))
    }

    pub(crate) async fn azure_token(&self, audience: &str) -> Result<String> {
        self.clouds
            .azure
            .get_or_renew(&audience.into(), Box::pin(self.new_azure_token(audience)))
            .await
    }

    async fn new_azure_token(&self, audience: &str) -> Result<(String, Duration)> {
        let transport = &*self.options.transport;
        let answer = if let Some(file) = self.options.variable("AZURE_FEDERATED_TOKEN_FILE") {
            let assertion = tokio::fs::read_to_string(file).await.or_refuse(file)?;
            let kind =
                ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
            self.entra_request(audience, &[kind, ("client_assertion", assertion.trim())])?
                .json(transport)
                .await?
        } else if let Some(secret) = self.options.variable("AZURE_CLIENT_SECRET") {
            self.entra_request(audience, &[("client_secret", secret)])?.json(transport).await?
        } else {
            let server = self
                .options
                .variable("AZURE_POD_IDENTITY_AUTHORITY_HOST")
                .unwrap_or(MANAGED_IDENTITY);
            let request = Request::get(&format!(
                "{}/metadata/identity/oauth2/token",
                server.trim_end_matches('/')
            ))?;
            let mut request = request.header(HeaderName::from_static("metadata"), "true")?;
            let client = self.options.variable("AZURE_CLIENT_ID").map(|id| ("client_id", id));
            let query =
                [("api-version", "2018-02-01"), ("resource", audience)].into_iter().chain(client);
            request.url.query_pairs_mut().extend_pairs(query);
            let description = request.describe();
            json_of(&self.clouds.azure_metadata.ask(transport, request).await?, &description)?
        };
        Ok((answer.str_at(&["access_token"]).to_owned(), lifetime_of(&answer).unwrap_or_default()))
    }

    fn entra_request(&self, audience: &str, proof: &[(&str, &str)]) -> Result<Request> {
        let (Some(tenant), Some(client)) =
            (self.options.variable("AZURE_TENANT_ID"), self.options.variable("AZURE_CLIENT_ID"))
        else {
            refuse!("AZURE_TENANT_ID and AZURE_CLIENT_ID must be set");
        };
        let authority = self
            .options
            .variable("AZURE_AUTHORITY_HOST")
            .unwrap_or("https://login.microsoftonline.com");
        let scope = format!("{audience}/.default");
        let grant =
            [("grant_type", "client_credentials"), ("client_id", client), ("scope", &scope)];
        Request::form(
            &format!("{}/{tenant}/oauth2/v2.0/token", authority.trim_end_matches('/')),
            &[&grant, proof].concat(),
        )
    }
}
