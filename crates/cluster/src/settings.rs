//! The settings that several roles read.

use std::time::Duration;

use crate::memory::Budgets;
use crate::registry::RegistrySettings;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    Admission,
    Reports,
    Background,
    Cleanup,
}

#[derive(Clone, Debug)]
pub struct ClusterSettings {
    pub roles: Vec<Role>,
    /// Admission only records what it would answer, beside the engine that does answer.
    pub is_shadow: bool,
    /// kanon's own, which holds its ConfigMaps, Secrets and Leases.
    pub namespace: String,
    /// The name of the ConfigMap with the live settings; empty if there is none.
    pub config_map: String,
    pub pod_name: String,
    pub users: ControllerUsers,
    pub memory: Budgets,
    /// What the ConfigMap adds to.
    pub engine: kanon_engine::Settings,
    pub registries: RegistrySettings,
    pub rate_limit: RateLimit,
    pub leader_election_retry_period: Duration,
    pub enable_config_map_caching: bool,
    pub max_namespace_policy_bytes: usize,
    pub validating_admission_policy_reports: bool,
    pub mutating_admission_policy_reports: bool,
    pub force_failure_policy_ignore: bool,
    pub protect_managed_resources: bool,
}

/// Who kanon's processes are to the API server.
#[derive(Clone, Debug, Default)]
pub struct ControllerUsers {
    /// This process, when it runs in its Pod.
    pub own: String,
    pub background: Option<String>,
    pub reports: Option<String>,
}

/// For the controllers' calls to the API server.
#[derive(Clone, Copy, Debug, Default)]
pub struct RateLimit {
    /// Zero is no limit.
    pub per_second: f64,
    pub burst: u32,
}

impl ClusterSettings {
    pub fn has(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// The user that `role`'s controller is, if that is known.
    pub fn user_of(&self, role: Role) -> Option<&str> {
        let given = match role {
            Role::Background => self.users.background.as_deref(),
            Role::Reports => self.users.reports.as_deref(),
            Role::Admission | Role::Cleanup => None,
        };
        given.or(self.has(role).then_some(self.users.own.as_str()))
    }
}
