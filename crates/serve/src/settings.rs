//! Gives each part its own settings, from the flags.

use std::io;
use std::time::Duration;

use kanon_admission::AdmissionSettings;
use kanon_admission::https::ClientAuthentication;
use kanon_api::trust::{Credentials, SecretName, TrustRoot, TufRoot};
use kanon_background::BackgroundSettings;
use kanon_certificates::ServerIdentity;
use kanon_cluster::events::EventSettings;
use kanon_cluster::memory::Budgets;
use kanon_cluster::outbound::{Guard, GuardError, HttpOptions};
use kanon_cluster::registry::RegistrySettings;
use kanon_cluster::settings::{ClusterSettings, ControllerUsers, RateLimit, Role};
use kanon_engine::Limits;
use kanon_engine::admission::AdmissionFlags;
use kanon_native_policies::NativePolicySettings;
use kanon_reports::ReportSettings;
use kanon_telemetry::{Endpoint, LogSettings, MetricsExport, MetricsSettings, TelemetrySettings};
use kanon_webhooks::{Address, Registration};

use crate::args::{Args, OtelConfig};

const WEBHOOK_PORT: u16 = 9443;

fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

impl Args {
    pub fn cluster(&self) -> ClusterSettings {
        let memory = Budgets::within(self.memory_limit);
        ClusterSettings {
            roles: self.roles().to_vec(),
            is_shadow: self.shadow,
            namespace: self.namespace.clone(),
            config_map: self.config_map.clone(),
            pod_name: self.pod_name.clone(),
            users: ControllerUsers {
                own: self.service_account_prefix() + &self.service_account_name,
                background: unless_empty(&self.background_service_account_name),
                reports: unless_empty(&self.reports_service_account_name),
            },
            memory,
            engine: kanon_engine::Settings {
                exceptions: self.exceptions.scope(),
                http_in_namespaced_policies: self.allow_http_in_namespaced_policies,
                deferred_loading: self.enable_deferred_loading,
                limits: Limits { bytes: memory.for_one_evaluation(), ..Limits::default() },
                ..kanon_engine::Settings::default()
            },
            registries: self.registries(),
            rate_limit: RateLimit {
                per_second: self.client_rate_limit_qps,
                burst: self.client_rate_limit_burst,
            },
            leader_election_retry_period: self.leader_election_retry_period,
            enable_config_map_caching: self.enable_config_map_caching,
            max_namespace_policy_bytes: self.max_namespace_policy_bytes,
            validating_admission_policy_reports: self.validating_admission_policy_reports,
            mutating_admission_policy_reports: self.mutating_admission_policy_reports,
            force_failure_policy_ignore: self.force_failure_policy_ignore,
            protect_managed_resources: self.protect_managed_resources,
        }
    }

    pub(crate) fn roles(&self) -> &[Role] {
        if self.shadow { &[Role::Admission] } else { &self.roles }
    }

    pub(crate) fn has(&self, role: Role) -> bool {
        self.roles().contains(&role)
    }

    fn service_account_prefix(&self) -> String {
        format!("system:serviceaccount:{}:", self.namespace)
    }

    fn registries(&self) -> RegistrySettings {
        let secrets = self.image_pull_secrets.iter().filter(|name| !name.is_empty());
        let root = match (self.tuf_root.as_str(), self.tuf_root_raw.as_str()) {
            ("", "") => TufRoot::PublicSigstore,
            ("", encoded) => TufRoot::Base64(encoded.into()),
            (location, _) => TufRoot::Location(location.into()),
        };
        RegistrySettings {
            credentials: Credentials {
                secrets: secrets.map(|name| SecretName::parse(name, "")).collect(),
                providers: self.registry_credential_helpers.iter().flatten().copied().collect(),
                allow_insecure: self.allow_insecure_registry,
            },
            trust_root: if self.enable_tuf {
                TrustRoot::Tuf { mirror: self.tuf_mirror.as_str().into(), root }
            } else {
                TrustRoot::Configured
            },
            cache_size: if self.image_verify_cache_enabled {
                self.image_verify_cache_max_size
            } else {
                0
            },
            cache_lifetime: self.image_verify_cache_ttl_duration,
        }
    }

    pub fn http_options(&self) -> Result<HttpOptions, GuardError> {
        Ok(HttpOptions {
            guard: Guard::new(&self.http_blocklist, &self.http_allowlist)?,
            timeout: self.api_call_timeout,
            max_response_bytes: self.max_api_call_response_length,
            token_file: Some(self.scoped_token_path.clone()),
        })
    }

    pub fn admission(&self) -> AdmissionSettings {
        AdmissionSettings {
            options: AdmissionFlags {
                ignore_failures: self.force_failure_policy_ignore,
                fixed_webhooks: !self.auto_update_webhooks,
                managers: self.protect_managed_resources.then(|| self.service_account_prefix()),
                background_user: self.cluster().user_of(Role::Background).map(Into::into),
            },
            advice: kanon_advisor::lint::admission_warnings,
            default_timeout: Duration::from_secs(self.webhook_timeout.unsigned_abs().into()),
            dump_payload: self.dump_payload,
            dump_patches: self.dump_patches,
            max_audit_workers: self.max_audit_workers,
            max_audit_capacity: self.max_audit_capacity,
        }
    }

    /// For the webhook configurations of `role`.
    pub fn registration(&self, role: Role) -> Registration {
        let owner_role = if role == Role::Admission {
            &self.admission_role_name
        } else {
            &self.cleanup_role_name
        };
        Registration {
            namespace: self.namespace.clone(),
            is_shadow: self.shadow,
            service_name: self.service_name.clone(),
            service_port: self.service_port,
            address: self.webhook_address(),
            webhook_timeout: self.webhook_timeout,
            options: self.admission().options,
            serves_admission: self.has(Role::Admission),
            exclude_bootstrap_resources: self.exclude_bootstrap_resources,
            admission_reports: self.admission_reports,
            path_lifetime: self.webhook_path_lifetime,
            foreign_replicas: self.foreign_replicas.clone(),
            owner_role: owner_role.clone(),
        }
    }

    /// `--serverIP`. Without a port it means 443, unless the port to listen on was left to kanon too.
    pub(crate) fn webhook_address(&self) -> Option<Address> {
        let is_chosen = self.webhook_server_port.or(self.cleanup_server_port).is_some();
        let Address { host, port } = self.server_ip.clone()?;
        Some(Address { host, port: port.or((!is_chosen).then_some(WEBHOOK_PORT)) })
    }

    /// Where the webhooks listen, if a role has any.
    pub(crate) fn listen_address(&self) -> Option<(&str, u16)> {
        let (host, port) = match (self.has(Role::Admission), self.has(Role::Cleanup)) {
            (true, _) => (&self.webhook_server_host, self.webhook_server_port),
            (false, true) => {
                (&self.cleanup_server_host, self.cleanup_server_port.or(self.webhook_server_port))
            }
            (false, false) => return None,
        };
        let reached = self.server_ip.as_ref().and_then(|address| address.port);
        Some((host, port.or(reached).unwrap_or(WEBHOOK_PORT)))
    }

    /// The proxies behind a Service may take seconds to hear that a Pod is stopping.
    pub(crate) fn shutdown_delay(&self) -> Duration {
        let seconds = if self.server_ip.is_some() { 2 } else { 10 };
        self.shutdown_delay.unwrap_or(Duration::from_secs(seconds))
    }

    pub(crate) fn client_authentication(&self) -> io::Result<Option<ClientAuthentication>> {
        let pem = self.webhook_client_ca.as_deref();
        pem.map(|pem| ClientAuthentication::new(pem, self.webhook_client_names.clone())).transpose()
    }

    pub fn webhook_identity(&self) -> ServerIdentity {
        let (service, namespace) = (&self.service_name, &self.namespace);
        let domain = format!("{service}.{namespace}.svc");
        let named = |given: &Option<String>, suffix: &str| {
            let given = given.as_deref().and_then(unless_empty);
            given.unwrap_or_else(|| format!("{domain}.kyverno-tls-{suffix}"))
        };
        let hosts = [service.clone(), format!("{service}.{namespace}"), domain.clone()];
        let address = self.server_ip.as_ref().map(|address| address.host.clone());
        ServerIdentity {
            namespace: namespace.clone(),
            ca_secret: named(&self.ca_secret_name, "ca"),
            tls_secret: named(&self.tls_secret_name, "pair"),
            hosts: hosts.into_iter().chain(address).collect(),
            algorithm: self.tls_key_algorithm,
            renew_before: self.renew_before,
        }
    }

    fn metrics_identity(&self) -> Option<ServerIdentity> {
        let tls_secret = unless_empty(&self.metrics_tls_secret_name)?;
        let namespace = &self.namespace;
        let services = [format!("{}-metrics", self.service_name), self.service_name.clone()];
        let names = services.iter().flat_map(|name| {
            [format!("{name}.{namespace}.svc"), format!("{name}.{namespace}"), name.clone()]
        });
        let ca_secret = unless_empty(&self.metrics_ca_secret_name);
        Some(ServerIdentity {
            namespace: namespace.clone(),
            ca_secret: ca_secret.unwrap_or_else(|| format!("{tls_secret}-ca")),
            tls_secret,
            hosts: names.chain(unless_empty(&self.metrics_server_ip)).collect(),
            algorithm: self.metrics_key_algorithm,
            renew_before: self.metrics_renew_before,
        })
    }

    pub(crate) fn telemetry(&self) -> TelemetrySettings {
        let export = match self.otel_config {
            OtelConfig::Prometheus => MetricsExport::Prometheus {
                host: self.metrics_host.clone(),
                port: self.metrics_port,
                tls: self.metrics_identity(),
            },
            OtelConfig::Grpc => MetricsExport::Otlp(Endpoint {
                host: self.otel_collector.clone(),
                port: self.metrics_port,
                ca_secret: self.transport_creds.clone(),
            }),
        };
        TelemetrySettings {
            namespace: self.namespace.clone(),
            deployment_name: self.deployment_name.clone(),
            pod_name: self.pod_name.clone(),
            log: LogSettings {
                verbosity: self.v,
                format: self.logging_format,
                time: self.loggingts_format,
                color: !self.disable_log_color,
            },
            metrics: (!self.disable_metrics)
                .then(|| MetricsSettings { config_map: self.metrics_config_map.clone(), export }),
            traces: self.enable_tracing.then(|| Endpoint {
                host: self.tracing_address.clone(),
                port: self.tracing_port,
                ca_secret: self.tracing_creds.clone(),
            }),
        }
    }

    pub fn events(&self) -> EventSettings {
        EventSettings { max_queued: self.max_queued_events, omitted: self.omit_events.clone() }
    }

    pub fn reports(&self) -> ReportSettings {
        ReportSettings {
            admission_reports: self.admission_reports,
            policy_reports: self.policy_reports && self.aggregate_reports,
            openreports_enabled: self.openreports_enabled,
            enable_reporting: self.enable_reporting.clone(),
            allowed_results: self.allowed_results.clone(),
            background_scan: self.background_scan,
            background_scan_interval: self.background_scan_interval,
            background_scan_workers: self.background_scan_workers,
            aggregation_workers: self.aggregation_workers,
            skip_resource_filters: self.skip_resource_filters,
            max_admission_reports: self.max_admission_reports,
            max_background_reports: self.max_background_reports,
        }
    }

    pub fn background(&self) -> BackgroundSettings {
        BackgroundSettings {
            workers: self.gen_workers,
            reconcile_interval: self.background_reconcile_interval,
        }
    }

    pub fn native_policies(&self) -> NativePolicySettings {
        NativePolicySettings {
            validating: self.generate_validating_admission_policy,
            mutating: self.generate_mutating_admission_policy,
        }
    }
}
