//! The flags of `kanon serve`, which are Kyverno's.

use std::path::PathBuf;
use std::time::Duration;

use kanon_certificates::KeyAlgorithm;
use kanon_cluster::exception_flags::ExceptionFlags;
use kanon_cluster::outbound::DEFAULT_BLOCKLIST;
use kanon_cluster::settings::Role;
use kanon_decisions::DecisionFlags;
use kanon_flags::duration;
use kanon_telemetry::{LogFormat, TimeFormat};
use kanon_webhooks::Address;

use crate::ignored::Ignored;

/// How metrics leave the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum OtelConfig {
    Prometheus,
    Grpc,
}

/// Runs the admission webhooks and the controllers
///
/// Each flag also has a kebab-case spelling, such as --background-scan-interval. A switch is turned
/// off with --flag=false. If a flag is repeated, the last one counts.
#[derive(Clone, Debug, clap::Args)]
#[command(rename_all = "camelCase", args_override_self = true, mut_args = kanon_flags::as_in_go)]
pub struct Args {
    /// The roles to run
    #[arg(long, value_delimiter = ',', default_value = "admission,reports,background,cleanup")]
    pub roles: Vec<Role>,
    /// Run beside Kyverno in place of any role: log what admission would answer, and admit everything
    #[arg(long, conflicts_with_all = ["decision_store", "decision_keep"])]
    pub shadow: bool,
    /// Check that the API server reaches the admission controller, and exit
    #[arg(long)]
    pub test_webhooks: bool,
    /// Delete the webhook configurations and exit, so that writes no longer wait for kanon
    #[arg(long)]
    pub remove_webhooks: bool,
    /// With --removeWebhooks: first scale to zero the Deployments in kanon's namespace with these labels
    #[arg(long, value_name = "SELECTOR")]
    pub stop_deployments: Option<String>,
    /// The kubeconfig file, for running outside the cluster
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The most calls per second that the controllers make to the API server; 0 is no limit
    #[arg(long = "clientRateLimitQPS", default_value_t = 0.0)]
    pub client_rate_limit_qps: f64,
    /// How many calls may be made at once before that limit applies
    #[arg(long, default_value_t = 200)]
    pub client_rate_limit_burst: u32,
    /// The container's memory limit, such as 384Mi, within which the caches, queues and evaluations stay
    #[arg(long, env = "KANON_MEMORY_LIMIT", default_value = "2Gi", value_parser = memory_limit)]
    pub memory_limit: usize,
    /// How often a Lease is tried or renewed; it expires after six times this
    #[arg(long, default_value = "2s", value_parser = duration)]
    pub leader_election_retry_period: Duration,

    /// The namespace that holds kanon's ConfigMaps, Secrets and Leases
    #[arg(
        long = "kyvernoNamespace",
        env = "KYVERNO_NAMESPACE",
        default_value = "kyverno",
        help_heading = "Names"
    )]
    pub namespace: String,
    /// The ConfigMap with the live settings, or "" for none. Nothing is cleaned up until it exists
    #[arg(long, env = "INIT_CONFIG", default_value = "kyverno", help_heading = "Names")]
    pub config_map: String,
    /// The ConfigMap with the metrics settings
    #[arg(long, env = "METRICS_CONFIG", default_value = "kyverno-metrics", help_heading = "Names")]
    pub metrics_config_map: String,
    /// The Service in front of this process's webhooks
    #[arg(long, env = "KYVERNO_SVC", default_value = "kyverno-svc", help_heading = "Names")]
    pub service_name: String,
    /// This process's ServiceAccount
    #[arg(
        long,
        env = "KYVERNO_SERVICEACCOUNT_NAME",
        default_value = "kyverno",
        help_heading = "Names"
    )]
    pub service_account_name: String,
    /// This process's Deployment
    #[arg(long, env = "KYVERNO_DEPLOYMENT", default_value = "kyverno", help_heading = "Names")]
    pub deployment_name: String,
    /// This process's Pod
    #[arg(long, env = "KYVERNO_POD_NAME", default_value = "kyverno", help_heading = "Names")]
    pub pod_name: String,
    /// The background controller's user name, as system:serviceaccount:NAMESPACE:NAME
    #[arg(long, default_value = "", help_heading = "Names")]
    pub background_service_account_name: String,
    /// The ClusterRole with which admission's webhook configurations are deleted [default: kanon's Namespace]
    #[arg(long, help_heading = "Names")]
    pub admission_role_name: Option<String>,
    /// The same for the cleanup role's
    #[arg(long, help_heading = "Names")]
    pub cleanup_role_name: Option<String>,
    /// The reports controller's user name
    #[arg(long, default_value = "", help_heading = "Names")]
    pub reports_service_account_name: String,

    #[command(flatten)]
    pub exceptions: ExceptionFlags,
    #[command(flatten)]
    pub decisions: DecisionFlags,
    /// Load a context entry when it is first used
    #[arg(
        long,
        env = "FLAG_ENABLE_DEFERRED_LOADING",
        default_value_t = true,
        help_heading = "Policies"
    )]
    pub enable_deferred_loading: bool,
    /// Keep the ConfigMaps labelled cache.kyverno.io/enabled in memory
    #[arg(long, default_value_t = true, help_heading = "Policies")]
    pub enable_config_map_caching: bool,
    /// The time limit of a policy's call to a service; 0 is none
    #[arg(long, default_value = "30s", value_parser = duration, help_heading = "Policies")]
    pub api_call_timeout: Duration,
    /// The most bytes that such a call may return; 0 is no limit
    #[arg(
        long = "maxAPICallResponseLength",
        default_value_t = 10_000_000,
        help_heading = "Policies"
    )]
    pub max_api_call_response_length: usize,
    /// Let namespaced policies call services
    #[arg(
        long = "allowHTTPInNamespacedPolicies",
        env = "FLAG_ENABLE_HTTP_IN_NAMESPACED_POLICIES",
        help_heading = "Policies"
    )]
    pub allow_http_in_namespaced_policies: bool,
    /// Addresses, CIDR ranges and host names that policies may not call
    #[arg(long, env = "FLAG_HTTP_BLOCKLIST", default_value = DEFAULT_BLOCKLIST, help_heading = "Policies")]
    pub http_blocklist: String,
    /// If set, the only URL prefixes that policies may call
    #[arg(long, env = "FLAG_HTTP_ALLOWLIST", default_value = "", help_heading = "Policies")]
    pub http_allowlist: String,
    /// The audience-scoped token that is sent to those services
    #[arg(
        long,
        env = "KYVERNO_SCOPED_TOKEN_PATH",
        default_value = "/var/run/secrets/kyverno/apicall/token",
        help_heading = "Policies"
    )]
    pub scoped_token_path: PathBuf,
    /// The most memory that one namespace's policies may take, such as 8Mi
    #[arg(long, default_value = "8Mi", value_parser = byte_count, help_heading = "Policies")]
    pub max_namespace_policy_bytes: usize,
    /// The most GlobalContextEntries to hold; 0 is no limit
    #[arg(long, default_value_t = 0, help_heading = "Policies")]
    pub max_global_context_entries: usize,
    /// Turn policies that ask for it into ValidatingAdmissionPolicies
    #[arg(
        long,
        env = "FLAG_GENERATE_VALIDATING_ADMISSION_POLICY",
        default_value_t = true,
        help_heading = "Policies"
    )]
    pub generate_validating_admission_policy: bool,
    /// Turn policies that ask for it into MutatingAdmissionPolicies
    #[arg(long, env = "FLAG_GENERATE_MUTATING_ADMISSION_POLICY", help_heading = "Policies")]
    pub generate_mutating_admission_policy: bool,

    /// Where the API server reaches this process, for running outside the cluster
    #[arg(long = "serverIP", value_name = "HOST:PORT", help_heading = "Webhooks")]
    pub server_ip: Option<Address>,
    /// The Service's port
    #[arg(long, default_value_t = 443, help_heading = "Webhooks")]
    pub service_port: u16,
    /// The address to listen on; all of them if empty
    #[arg(long, default_value = "", help_heading = "Webhooks")]
    pub webhook_server_host: String,
    /// The port to listen on [default: that of --serverIP, or 9443]
    #[arg(long, help_heading = "Webhooks")]
    pub webhook_server_port: Option<u16>,
    /// Replaces --webhookServerHost for the cleanup role without admission
    #[arg(long, default_value = "", help_heading = "Webhooks")]
    pub cleanup_server_host: String,
    /// Replaces --webhookServerPort for the cleanup role without admission
    #[arg(long, help_heading = "Webhooks")]
    pub cleanup_server_port: Option<u16>,
    /// How many seconds the API server waits for an answer, unless a policy says otherwise
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(i32).range(1..=30), help_heading = "Webhooks")]
    pub webhook_timeout: i32,
    /// Register webhooks for just what policies match, instead of for everything
    #[arg(long, default_value_t = true, help_heading = "Webhooks")]
    pub auto_update_webhooks: bool,
    /// Treat every policy's failurePolicy as Ignore
    #[arg(long, env = "FLAG_FORCE_FAILURE_POLICY_IGNORE", help_heading = "Webhooks")]
    pub force_failure_policy_ignore: bool,
    /// Keep Nodes and CertificateSigningRequests out of webhooks that fail closed
    #[arg(long, help_heading = "Webhooks")]
    pub exclude_bootstrap_resources: bool,
    /// Refuse others' changes to the resources that kanon manages
    #[arg(long, env = "FLAG_PROTECT_MANAGED_RESOURCES", help_heading = "Webhooks")]
    pub protect_managed_resources: bool,
    /// Log each request and its answer, without the data of Secrets
    #[arg(long, help_heading = "Webhooks")]
    pub dump_payload: bool,
    /// Log each patch, except those of Secrets
    #[arg(long, env = "FLAG_DUMP_PATCHES", help_heading = "Webhooks")]
    pub dump_patches: bool,
    /// How many audits with lookups run at a time, after their requests were answered
    #[arg(long, default_value_t = 8, help_heading = "Webhooks")]
    pub max_audit_workers: usize,
    /// How many such audits may wait
    #[arg(long, default_value_t = 1000, help_heading = "Webhooks")]
    pub max_audit_capacity: usize,
    /// How long to keep serving after SIGTERM, while reporting not ready [default: 10s, or 2s with --serverIP]
    #[arg(long, value_parser = duration, help_heading = "Webhooks")]
    pub shutdown_delay: Option<Duration>,
    /// How often the secret part of the webhooks' paths is replaced
    #[arg(long, env = "KANON_WEBHOOK_PATH_LIFETIME", default_value = "10m", value_parser = duration, help_heading = "Webhooks")]
    pub webhook_path_lifetime: Duration,
    /// While Pods with these labels run in kanon's namespace, the paths are Kyverno's, with no secret part
    #[arg(long, value_name = "SELECTOR", help_heading = "Webhooks")]
    pub foreign_replicas: Option<String>,
    /// Answer reviews only for callers with a certificate from one of these CAs
    #[arg(
        long = "webhookClientCA",
        env = "KANON_WEBHOOK_CLIENT_CA",
        value_name = "PEM",
        hide_env_values = true,
        allow_hyphen_values = true,
        help_heading = "Webhooks"
    )]
    pub webhook_client_ca: Option<String>,
    /// The common names that such a certificate may have; any if empty
    #[arg(long, value_delimiter = ',', requires = "webhook_client_ca", help_heading = "Webhooks")]
    pub webhook_client_names: Vec<String>,

    /// The Secret with the CA [default: SERVICE.NAMESPACE.svc.kyverno-tls-ca]
    #[arg(long, help_heading = "Certificates")]
    pub ca_secret_name: Option<String>,
    /// The Secret with the server's certificate [default: SERVICE.NAMESPACE.svc.kyverno-tls-pair]
    #[arg(long, help_heading = "Certificates")]
    pub tls_secret_name: Option<String>,
    /// The type of new keys
    #[arg(long, default_value = "RSA", ignore_case = true, help_heading = "Certificates")]
    pub tls_key_algorithm: KeyAlgorithm,
    /// How long before it expires a certificate is renewed
    #[arg(long, default_value = "360h", value_parser = duration, help_heading = "Certificates")]
    pub renew_before: Duration,
    /// Only read the Secrets: something else, such as cert-manager, writes them
    #[arg(long, help_heading = "Certificates")]
    pub disable_cert_manager_controller: bool,

    /// Report what admission finds
    #[arg(long, default_value_t = true, help_heading = "Reports")]
    pub admission_reports: bool,
    /// Merge results into one report for each resource
    #[arg(long, default_value_t = true, help_heading = "Reports")]
    pub aggregate_reports: bool,
    /// Write policy reports
    #[arg(long, default_value_t = true, help_heading = "Reports")]
    pub policy_reports: bool,
    /// Write openreports.io reports instead of wgpolicyk8s.io ones
    #[arg(long, help_heading = "Reports")]
    pub openreports_enabled: bool,
    /// Report on ValidatingAdmissionPolicies
    #[arg(long, default_value_t = true, help_heading = "Reports")]
    pub validating_admission_policy_reports: bool,
    /// Report on MutatingAdmissionPolicies
    #[arg(long, help_heading = "Reports")]
    pub mutating_admission_policy_reports: bool,
    /// The types of rule to report on
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "validate,mutate,mutateExisting,generate,imageVerify",
        help_heading = "Reports"
    )]
    pub enable_reporting: Vec<String>,
    /// The results to report
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "pass,fail,error,warn,skip",
        help_heading = "Reports"
    )]
    pub allowed_results: Vec<String>,
    /// Scan the resources that already exist
    #[arg(long, default_value_t = true, help_heading = "Reports")]
    pub background_scan: bool,
    /// How often to scan everything again
    #[arg(long, default_value = "1h", value_parser = duration, help_heading = "Reports")]
    pub background_scan_interval: Duration,
    /// How many resources are scanned at a time
    #[arg(long, default_value_t = 2, help_heading = "Reports")]
    pub background_scan_workers: usize,
    /// How many reports are written at a time
    #[arg(long, default_value_t = 10, help_heading = "Reports")]
    pub aggregation_workers: usize,
    /// Scan also what the ConfigMap's resourceFilters hide from admission
    #[arg(long, default_value_t = true, help_heading = "Reports")]
    pub skip_resource_filters: bool,
    /// The most ephemeral reports from admission that may wait
    #[arg(long, default_value_t = 10_000, help_heading = "Reports")]
    pub max_admission_reports: usize,
    /// The most ephemeral reports from the background controller that may wait
    #[arg(long, default_value_t = 10_000, help_heading = "Reports")]
    pub max_background_reports: usize,
    /// The reasons of events not to emit: PolicyViolation, PolicyApplied, PolicyError, PolicySkipped
    #[arg(long, value_delimiter = ',', help_heading = "Reports")]
    pub omit_events: Vec<String>,
    /// The most events that may wait to be written
    #[arg(long, default_value_t = 1000, help_heading = "Reports")]
    pub max_queued_events: usize,

    /// How many generate and mutate-existing requests are worked on at a time
    #[arg(long, default_value_t = 10, help_heading = "Background and cleanup")]
    pub gen_workers: usize,
    /// How often generate and mutate-existing policies are applied again
    #[arg(long, env = "BACKGROUND_SCAN_INTERVAL", default_value = "1h", value_parser = duration, help_heading = "Background and cleanup")]
    pub background_reconcile_interval: Duration,
    /// How often to look for new kinds of resources that may carry a TTL label
    #[arg(long, default_value = "1m", value_parser = duration, help_heading = "Background and cleanup")]
    pub ttl_reconciliation_interval: Duration,

    /// Secrets with registry credentials, in kanon's namespace
    #[arg(long, value_delimiter = ',', help_heading = "Images")]
    pub image_pull_secrets: Vec<String>,
    /// Allow registries without TLS, or with a certificate that is not trusted
    #[arg(long, help_heading = "Images")]
    pub allow_insecure_registry: bool,
    /// The credential helpers to use: default, google, amazon, azure, github
    #[arg(long, value_delimiter = ',', value_parser = provider, help_heading = "Images")]
    pub registry_credential_helpers: Vec<ProviderOrEmpty>,
    /// Remember verified images
    #[arg(long, default_value_t = true, help_heading = "Images")]
    pub image_verify_cache_enabled: bool,
    /// How many to remember
    #[arg(long, default_value_t = 1000, help_heading = "Images")]
    pub image_verify_cache_max_size: usize,
    /// For how long
    #[arg(long = "imageVerifyCacheTTLDuration", default_value = "60m", value_parser = duration, help_heading = "Images")]
    pub image_verify_cache_ttl_duration: Duration,
    /// Take Sigstore's trusted root from a private TUF repository
    #[arg(long, help_heading = "Images")]
    pub enable_tuf: bool,
    /// That repository's URL
    #[arg(long, default_value = "", help_heading = "Images")]
    pub tuf_mirror: String,
    /// The path or URL of its root.json
    #[arg(long, default_value = "", help_heading = "Images")]
    pub tuf_root: String,
    /// Its root.json, in base64
    #[arg(long, default_value = "", help_heading = "Images")]
    pub tuf_root_raw: String,

    /// How much to log: 0 to 1 warnings, 2 to 3 information, 4 and above everything
    #[arg(long, short, default_value_t = 2, help_heading = "Telemetry")]
    pub v: u8,
    /// The format of log lines
    #[arg(long, default_value = "text", help_heading = "Telemetry")]
    pub logging_format: LogFormat,
    /// The format of their timestamps
    #[arg(long, default_value = "default", help_heading = "Telemetry")]
    pub loggingts_format: TimeFormat,
    /// Never colour log lines
    #[arg(long, help_heading = "Telemetry")]
    pub disable_log_color: bool,
    /// Collect no metrics
    #[arg(long, help_heading = "Telemetry")]
    pub disable_metrics: bool,
    /// Serve metrics (prometheus) or send them to a collector (grpc)
    #[arg(long, default_value = "prometheus", help_heading = "Telemetry")]
    pub otel_config: OtelConfig,
    /// That collector's host
    #[arg(
        long,
        default_value = "opentelemetrycollector.kyverno.svc.cluster.local",
        help_heading = "Telemetry"
    )]
    pub otel_collector: String,
    /// The Secret with that collector's CA; without one, TLS is not used
    #[arg(long, default_value = "", help_heading = "Telemetry")]
    pub transport_creds: String,
    /// The address to serve metrics on; all of them if empty
    #[arg(long, default_value = "", help_heading = "Telemetry")]
    pub metrics_host: String,
    /// The port of the metrics, or of their collector
    #[arg(long, default_value_t = 8000, help_heading = "Telemetry")]
    pub metrics_port: u16,
    /// The Secret with the CA, for serving metrics over TLS
    #[arg(long = "metricsCASecretName", default_value = "", help_heading = "Telemetry")]
    pub metrics_ca_secret_name: String,
    /// The Secret with the certificate, for serving metrics over TLS
    #[arg(long = "metricsTLSSecretName", default_value = "", help_heading = "Telemetry")]
    pub metrics_tls_secret_name: String,
    /// The type of that certificate's key
    #[arg(long, default_value = "RSA", ignore_case = true, help_heading = "Telemetry")]
    pub metrics_key_algorithm: KeyAlgorithm,
    /// How long before it expires that certificate is renewed
    #[arg(long, default_value = "360h", value_parser = duration, help_heading = "Telemetry")]
    pub metrics_renew_before: Duration,
    /// An address to add to that certificate
    #[arg(long = "metricsServerIP", default_value = "", help_heading = "Telemetry")]
    pub metrics_server_ip: String,
    /// Send traces over OTLP
    #[arg(long, help_heading = "Telemetry")]
    pub enable_tracing: bool,
    /// The host that receives them
    #[arg(long, default_value = "", help_heading = "Telemetry")]
    pub tracing_address: String,
    /// Its port
    #[arg(long, default_value_t = 4317, help_heading = "Telemetry")]
    pub tracing_port: u16,
    /// The Secret with its CA; without one, TLS is not used
    #[arg(long, default_value = "", help_heading = "Telemetry")]
    pub tracing_creds: String,

    #[command(flatten)]
    pub(crate) ignored: Ignored,
}

/// An empty flag names no provider.
type ProviderOrEmpty = Option<kanon_api::trust::Provider>;

fn provider(name: &str) -> Result<ProviderOrEmpty, String> {
    (!name.is_empty()).then(|| name.parse()).transpose()
}

fn byte_count(text: &str) -> Result<usize, String> {
    let quantity = text.parse::<kanon_value::Quantity>().map_err(|error| error.to_string())?;
    Some(quantity.as_f64() as usize)
        .filter(|bytes| *bytes > 0)
        .ok_or("it must be at least one byte, such as 64Mi".into())
}

fn memory_limit(text: &str) -> Result<usize, String> {
    Some(byte_count(text)?)
        .filter(|bytes| *bytes >= 32 << 20)
        .ok_or("it must be at least 32Mi".into())
}

#[cfg(test)]
mod tests {
    use kanon_cluster::settings::Role;
    use kanon_engine::ExceptionScope;

    use super::*;

    fn parse(line: &str) -> Args {
        kanon_flags::parse(line.split_whitespace()).unwrap()
    }

    #[test]
    fn every_go_form_is_read() {
        let args = parse(
            "-v=4 --dumpPayload -backgroundScan=false --admissionReports=F -webhookTimeout 5 --renewBefore=1h30m",
        );
        assert_eq!(
            (args.v, args.webhook_timeout, args.renew_before),
            (4, 5, Duration::from_secs(5400))
        );
        assert!(args.dump_payload && !args.background_scan && !args.admission_reports);
        assert!(args.policy_reports && args.exceptions.scope() == ExceptionScope::Disabled);
    }

    #[test]
    fn both_spellings_are_one_flag_and_the_last_counts() {
        let args = parse(
            "--serverIP=a --server-ip=b --max-api-call-response-length=7 --roles=reports,cleanup --roles=admission \
             --enablePolicyException=false --enable-policy-exception --v=1 --v=6",
        );
        assert_eq!(
            (
                args.server_ip.as_ref().unwrap().host.as_str(),
                args.max_api_call_response_length,
                args.v
            ),
            ("b", 7, 6)
        );
        assert_eq!(args.roles, [Role::Admission]);
        assert_eq!(args.exceptions.scope(), ExceptionScope::Unset);
    }

    #[test]
    fn flags_without_a_meaning_are_accepted_and_remembered() {
        let args = parse("--profile --resync-period=15m --reports-crds-sanity-checks=false");
        assert_eq!(args.ignored.0, ["profile", "reportsCRDsSanityChecks", "resyncPeriod"]);
    }

    #[test]
    fn the_server_address_alone_gives_a_url_that_reaches_the_listener() {
        let ports = |line| {
            (parse(line).webhook_address().unwrap().port, parse(line).listen_address().unwrap().1)
        };
        assert_eq!(ports("--serverIP=a"), (Some(9443), 9443));
        assert_eq!(ports("--serverIP=a:8443"), (Some(8443), 8443));
        assert_eq!(ports("--serverIP=a --webhookServerPort=9443"), (None, 9443));
    }

    #[test]
    fn a_mistake_is_refused() {
        for flag in [
            "--noSuchFlag",
            "--dumpPayload=maybe",
            "--renewBefore=-1h",
            "--webhookTimeout=31",
            "--roles=x",
            "--maxNamespacePolicyBytes=0",
            "--maxNamespacePolicyBytes=-1",
            "--maxNamespacePolicyBytes=384m",
        ] {
            assert!(kanon_flags::parse::<Args>([flag]).is_err(), "{flag}");
        }
    }
}
