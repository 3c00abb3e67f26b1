use kanon_value::{Budget, Str};

/// Which namespaces' exceptions count.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum ExceptionScope {
    /// `--enablePolicyException=false`.
    Disabled,
    /// Enabled without `--exceptionNamespace`: only `policies.kyverno.io` exceptions count.
    Unset,
    Namespace(Str),
    #[default]
    Everywhere,
}

impl ExceptionScope {
    /// What `--exceptionNamespace` says while exceptions are enabled.
    pub fn of_namespace(namespace: &str) -> Self {
        match namespace {
            "" => Self::Unset,
            "*" => Self::Everywhere,
            namespace => Self::Namespace(namespace.into()),
        }
    }
}

/// What one evaluation may spend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limits {
    /// For each cluster-wide policy, and for the namespaced ones together.
    pub steps: u64,
    /// For what the running policy builds and looks up, and the results so far.
    pub bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { steps: Budget::STEPS, bytes: Budget::BYTES }
    }
}

/// The operator's choices that change a verdict.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Settings {
    pub exceptions: ExceptionScope,
    /// The registry of an image that names none.
    pub default_registry: Str,
    /// Whether image references are shown and pinned with the default registry in them.
    pub default_registry_mutation: bool,
    pub http_in_namespaced_policies: bool,
    /// Whether a context entry is loaded on first use instead of before its rule.
    pub deferred_loading: bool,
    /// The most that one rule's context entries may hold, in bytes of JSON; 0 is no limit.
    pub max_context_size: usize,
    pub limits: Limits,
    /// Whether a policy whose mutation fails halfway keeps what its other rules changed.
    pub keeps_failed_mutations: bool,
    /// Whether a preset variable stands in for a context entry of its name even where the request
    /// lacks what that entry's path needs.
    pub presets_replace_lookups: bool,
}

impl Settings {
    /// What Kyverno's command line does, and a cluster does not.
    pub fn kyverno_cli() -> Self {
        Self { keeps_failed_mutations: true, presets_replace_lookups: true, ..Self::default() }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            exceptions: ExceptionScope::default(),
            default_registry: "docker.io".into(),
            default_registry_mutation: true,
            http_in_namespaced_policies: false,
            deferred_loading: true,
            max_context_size: 2 << 20,
            limits: Limits::default(),
            keeps_failed_mutations: false,
            presets_replace_lookups: false,
        }
    }
}
