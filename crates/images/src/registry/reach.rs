//! Where a registry is, and where it may send us.

use std::time::Duration;

use http::StatusCode;
use kanon_api::trust::Failure;
use kanon_runtime::proxy;
use kanon_runtime::tls::Trust;
use url::{Host, Url};

use super::Repository;
use crate::Result;
use crate::http::{Request, Route, SendError, failure_of};

const SCHEME_LIFETIME: Duration = Duration::from_secs(600);

/// How near a host is, by its name alone.
#[derive(Debug, PartialEq)]
enum Reach {
    Loopback,
    /// Where clouds keep their metadata services.
    LinkLocal,
    Private,
    Public,
}

impl Reach {
    fn of(url: &Url) -> Self {
        match url.host() {
            _ if proxy::is_loopback(url) => Self::Loopback,
            Some(Host::Ipv4(address)) if address.is_link_local() => Self::LinkLocal,
            Some(Host::Ipv6(address))
                if address.is_unicast_link_local() || address.to_ipv4_mapped().is_some() =>
            {
                Self::LinkLocal
            }
            Some(Host::Domain("metadata.google.internal" | "metadata.google.internal.")) => {
                Self::LinkLocal
            }
            Some(Host::Ipv4(address)) if address.is_private() => Self::Private,
            _ => Self::Public,
        }
    }
}

impl Repository<'_> {
    fn is_insecure(self) -> bool {
        self.location.credentials.allow_insecure || self.client.options.credentials.allow_insecure
    }

    pub(super) fn route(self) -> Route {
        Route::Trusting(if self.is_insecure() { Trust::Anyone } else { Trust::System })
    }

    pub(super) async fn scheme(self) -> Result<&'static str> {
        let host = &self.location.host;
        // As in other registry clients, plain HTTP needs no permission at a private address.
        let [first, second] = match Reach::of(&Request::get(&format!("https://{host}/"))?.url) {
            Reach::Loopback => ["http", "https"],
            Reach::LinkLocal => return Ok("https"),
            Reach::Public if !self.is_insecure() => return Ok("https"),
            Reach::Private | Reach::Public => ["https", "http"],
        };
        let probe = async {
            match self.ping(first).await {
                // Whoever can break a connection must not be able to turn TLS off.
                Err(error @ SendError::Interrupted(_))
                    if first == "https" && !self.is_insecure() =>
                {
                    Err(error.into())
                }
                Err(error) => (self.ping(second).await)
                    .map_err(|other| Failure::join(&[error.into(), other.into()])),
                Ok(scheme) => Ok(scheme),
            }
        };
        let key = (host.clone(), self.is_insecure());
        self.client.connections.schemes.get_or_load(&key, SCHEME_LIFETIME, Box::pin(probe)).await
    }

    pub(super) fn forget_scheme(self) {
        let key = (self.location.host.clone(), self.is_insecure());
        self.client.connections.schemes.forget_if(&key, |_, _| true);
    }

    async fn ping(self, scheme: &'static str) -> std::result::Result<&'static str, SendError> {
        let request = Request::get(&format!("{scheme}://{}/v2/", self.location.host))?;
        let request = Request { route: self.route(), ..request };
        let response = request.send(&*self.client.options.transport).await?;
        // Another server on port 80 knows no images, so each would seem to be unsigned.
        let is_registry = matches!(response.status(), StatusCode::OK | StatusCode::UNAUTHORIZED);
        if scheme == "http" && !is_registry {
            return Err(Failure::unavailable(failure_of(&response, &request.describe())).into());
        }
        Ok(scheme)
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

    pub(super) fn may_log_in_at(self, url: &Url) -> bool {
        url.scheme() == "https" || self.is_insecure() || Reach::of(url) == Reach::Loopback
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_local_names_and_private_addresses_are_near() {
        let reach = |host| Reach::of(&Url::parse(&format!("http://{host}/")).unwrap());
        for host in ["localhost:5000", "localhost.", "[::1]:5000", "0.0.0.0", "[::]"] {
            assert_eq!(reach(host), Reach::Loopback, "{host}");
        }
        assert_eq!(reach("10.1.2.3"), Reach::Private);
        for host in ["169.254.0.7", "[::ffff:169.254.0.7]"] {
            assert_eq!(reach(host), Reach::LinkLocal, "{host}");
        }
        for host in ["localhost.test", "127.0.0.1.test", "r.svc.cluster.local:80"] {
            assert_eq!(reach(host), Reach::Public, "{host}");
        }
    }
}
