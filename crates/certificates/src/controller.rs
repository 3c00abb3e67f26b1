//! The leader's job: writes the Secrets, one [`Step`] at a time.

use std::time::Duration;

use jiff::Timestamp;
use kanon_client::ApiError;
use kanon_runtime::{backoff, tasks};
use kanon_value::{Value, value};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::material::Material;
use crate::renewal::{self, Step};
use crate::{Bundle, CertificateManager, ServerIdentity};

const MANAGED_BY: &str = "cert.kyverno.io/managed-by";
const CHECK_INTERVAL: Duration = Duration::from_secs(60);
/// For every API server to see a changed webhook configuration.
const PROPAGATION: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
enum RenewalError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("cannot make a certificate: {0}")]
    Making(#[from] rcgen::Error),
}

impl CertificateManager {
    /// Creates, repairs and renews the Secrets, for ever: a job for the leader. A certificate from a
    /// new CA is not served until `trusted` shows that clients were given that CA.
    pub async fn renew(&self, mut trusted: watch::Receiver<Bundle>) {
        let mut changes = self.changes();
        let mut failures = 0u32;
        loop {
            while changes.try_recv().is_ok() {}
            match self.take_step(&mut trusted).await {
                Ok(true) => sleep(Duration::from_millis(100)).await,
                Ok(false) => {
                    failures = 0;
                    let _ = timeout(CHECK_INTERVAL, changes.recv()).await;
                }
                Err(error) => {
                    failures = failures.saturating_add(1);
                    tracing::warn!(%error, "cannot renew the certificates; will retry");
                    sleep(backoff::pause(failures, Duration::from_secs(10))).await;
                }
            }
        }
    }

    /// Whether it wrote anything.
    async fn take_step(&self, trusted: &mut watch::Receiver<Bundle>) -> Result<bool, RenewalError> {
        let ServerIdentity { ca_secret, tls_secret, hosts, algorithm, renew_before, .. } =
            self.identity.clone();
        let find = |name| self.client.find(&self.secrets, name);
        let (ca_stored, tls_stored) = tokio::try_join!(find(&ca_secret), find(&tls_secret))?;
        let [mut authority, server] =
            [&ca_stored, &tls_stored].map(|it| it.as_ref().map(Material::read).unwrap_or_default());
        let is_ours = |secret: &Option<Value>| {
            secret
                .as_ref()
                .is_none_or(|it| it.str_at(&["metadata", "labels", MANAGED_BY]) == "kyverno")
        };
        let now = Timestamp::now();
        let step = renewal::next_step(&authority, &server, &hosts, renew_before, now);
        let may_write = |step: &Step| {
            is_ours(&tls_stored) && (*step == Step::NewServerCertificate || is_ours(&ca_stored))
        };
        let Some(step) = step.filter(may_write) else {
            if server
                .certificates
                .first()
                .is_none_or(|it| it.expires.duration_since(now).as_hours() < 24)
            {
                tracing::error!(
                    secret = tls_secret,
                    "the certificate needs renewing, but the Secrets lack the label {MANAGED_BY}"
                );
            }
            return Ok(false);
        };
        tracing::info!(?step, secret = tls_secret, "renewing certificates");
        match step {
            Step::NewAuthority => {
                let mut new =
                    tasks::blocking(move || Material::new_authority(algorithm, now)).await?;
                // If the Secret was deleted, the servers still use the CA that it held.
                let old = if authority.certificates.is_empty() {
                    self.current.bundle.borrow().0.clone()
                } else {
                    authority.certificates
                };
                new.certificates
                    .splice(0..0, old.into_iter().filter(|certificate| now < certificate.expires));
                self.write(&ca_secret, ca_stored, &new).await
            }
            Step::NewServerCertificate => {
                if authority.certificates.len() > 1 && self.has_valid_certificate() {
                    let given = trusted.wait_for(|bundle| {
                        authority.certificates.iter().all(|it| bundle.0.contains(it))
                    });
                    if timeout(CHECK_INTERVAL, given).await.is_err() {
                        tracing::error!(
                            "the certificate cannot be renewed before the webhook configurations have the new CA"
                        );
                        return Ok(false);
                    }
                    sleep(PROPAGATION).await;
                }
                let new = tasks::blocking(move || authority.issue(&hosts, algorithm, now)).await?;
                self.write(&tls_secret, tls_stored, &new).await
            }
            Step::DropOldAuthorities => {
                authority.certificates =
                    authority.own().map(|(current, _)| current.clone()).into_iter().collect();
                self.write(&ca_secret, ca_stored, &authority).await
            }
        }
    }

    async fn write(
        &self,
        name: &str,
        stored: Option<Value>,
        material: &Material,
    ) -> Result<bool, RenewalError> {
        match stored {
            Some(mut secret) => {
                secret.set_at(&["data"], material.to_data());
                self.client.replace(&self.secrets, &secret).await?
            }
            None => {
                let metadata = value!({"name": name, "labels": {MANAGED_BY: "kyverno"}});
                let secret = value!({"metadata": metadata, "type": "kubernetes.io/tls", "data": material.to_data()});
                self.client.create(&self.secrets, &secret).await?
            }
        };
        Ok(true)
    }
}
