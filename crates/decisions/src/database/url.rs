//! A PostgreSQL URL. TLS is verified in full, unless the URL or a local address says to do without.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::builder::TypedValueParser;
use kanon_runtime::tls::Trust;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::DatabaseError;

/// It may hold a password, so neither it nor its errors are ever shown.
#[derive(Clone)]
pub struct DatabaseUrl {
    config: Box<Config>,
    root_certificates: Option<PathBuf>,
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("DatabaseUrl")
    }
}

impl FromStr for DatabaseUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A Secret that was made from a file ends with a line break.
        let text = text.trim();
        if !["postgres://", "postgresql://"].iter().any(|scheme| text.starts_with(scheme)) {
            return Err("expected a URL such as postgres://USER@HOST/DATABASE".into());
        }
        let (address, query) = text.split_once('?').unwrap_or((text, ""));
        let (mut mode, mut root_certificates, mut others) = (None, None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match url::form_urlencoded::parse(pair.as_bytes()).next() {
                Some((key, value)) if key == "sslmode" => mode = Some(value),
                Some((key, value)) if key == "sslrootcert" => {
                    root_certificates = (value != "system").then(|| value.as_ref().into());
                }
                _ => others.push(pair),
            }
        }
        let config =
            format!("{address}?{}", others.join("&")).trim_end_matches('?').parse::<Config>();
        let mut config = config.map_err(|error| kanon_runtime::with_causes(&error))?;
        let is_local = config.get_hosts().iter().all(|host| match host {
            Host::Tcp(name) => ["localhost", "127.0.0.1", "::1"].contains(&name.as_str()),
            Host::Unix(_) => true,
        });
        config.ssl_mode(match mode.as_deref() {
            None if is_local && root_certificates.is_none() => SslMode::Disable,
            Some("disable") => SslMode::Disable,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => return Err("sslmode must be verify-full, require or disable".into()),
        });
        config.application_name("kanon").keepalives_idle(Duration::from_secs(60));
        Ok(Self { config: config.into(), root_certificates })
    }
}

#[derive(Clone)]
struct Parser;

impl TypedValueParser for Parser {
    type Value = DatabaseUrl;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        text: &std::ffi::OsStr,
    ) -> Result<DatabaseUrl, clap::Error> {
        let message = |cause| format!("cannot read the database's URL: {cause}\n");
        let parsed = text.to_string_lossy().parse();
        parsed.map_err(|cause: String| {
            clap::Error::raw(clap::error::ErrorKind::InvalidValue, message(cause))
        })
    }
}

impl DatabaseUrl {
    /// clap's own would quote the URL in an error.
    pub fn parser() -> impl TypedValueParser<Value = Self> {
        Parser
    }

    pub(super) fn config(&self) -> Config {
        let mut config = Config::clone(&self.config);
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        config
    }

    pub(super) fn tls(&self) -> Result<MakeRustlsConnect, DatabaseError> {
        let trust = match &self.root_certificates {
            _ if self.config.get_ssl_mode() == SslMode::Disable => Ok(Trust::Nobody),
            None => Ok(Trust::System),
            Some(path) => std::fs::read(path).map(|pem| Trust::Only(pem.into())),
        };
        let failed = |error: &dyn fmt::Display| match &self.root_certificates {
            Some(path) => DatabaseError::Tls(format!("{}: {error}", path.display())),
            None => DatabaseError::Tls(error.to_string()),
        };
        let config = trust.map_err(|it| failed(&it))?.client_config();
        Ok(MakeRustlsConnect::new(config.map_err(|it| failed(&it))?))
    }
}

#[test]
fn only_a_local_address_or_the_url_itself_turns_tls_off() {
    let mode = |url: &str| url.parse::<DatabaseUrl>().map(|it| it.config.get_ssl_mode()).ok();
    for url in ["postgres://a@db/c\n", "postgresql://localhost/c?sslmode=require&connect_timeout=5"]
    {
        assert_eq!(mode(url), Some(SslMode::Require), "{url}");
    }
    for url in
        ["postgres://127.0.0.1/c", "postgres:///c?host=/run", "postgres://db/c?sslmode=disable"]
    {
        assert_eq!(mode(url), Some(SslMode::Disable), "{url}");
    }
    assert_eq!(["postgres://db/c?sslmode=prefer", "db/c"].map(mode), [None, None]);
}
