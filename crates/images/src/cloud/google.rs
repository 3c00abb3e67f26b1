//! Google's access tokens, which are also the password for its registries.

use std::time::Duration;

use http::header::AUTHORIZATION;
use kanon_api::trust::Failure;
use reqsign_core::ProvideCredential;
use reqsign_google::{DefaultCredentialProvider, EnvCredentialProvider, RequestSigner};

use super::{Search, sign, time_until};
use crate::credentials::Login;
use crate::http::Request;
use crate::{Client, Result};

/// That of a token for a service account's key, which the library does not report.
const USUAL_LIFETIME: Duration = Duration::from_secs(3600);

pub fn is_registry(host: &str) -> bool {
    host == "gcr.io" || host.ends_with(".gcr.io") || host.ends_with(".pkg.dev")
}

impl Client {
    pub(super) async fn google_login(&self) -> Result<(Login, Duration)> {
        let (token, lifetime) = self.new_google_token().await?;
        Ok((Login::password("oauth2accesstoken", &token), lifetime))
    }

    pub(crate) async fn google_token(&self) -> Result<String> {
        self.clouds.google.get_or_renew(&(), Box::pin(self.new_google_token())).await
    }

    async fn new_google_token(&self) -> Result<(String, Duration)> {
        let search = Search::new(&self.options, &self.clouds.google_metadata);
        // A file that is named but broken must not give way to the machine's identity.
        let found = match self.options.variable("GOOGLE_APPLICATION_CREDENTIALS") {
            Some(_) => EnvCredentialProvider::new().provide_credential(&search.context).await,
            None => DefaultCredentialProvider::new().provide_credential(&search.context).await,
        };
        let credential = search.conclude(found)?;
        let end = credential.token.as_ref().and_then(|token| token.expires_at);
        // The library gives its token only as a header of a request, which is not sent.
        let request = Request::get("https://www.googleapis.com/")?;
        let request = sign(&search, RequestSigner::new(""), &credential, request).await?;
        let header = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let token = header.and_then(|header| header.strip_prefix("Bearer "));
        let token = token.ok_or_else(|| Failure::unavailable("Google gave no token"))?;
        Ok((token.to_owned(), end.map_or(USUAL_LIFETIME, |end| time_until(end.as_second()))))
    }
}
