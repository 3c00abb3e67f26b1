use kanon_engine::admission::route::Hook;

use crate::Collection;

/// The label on the webhook configurations that kanon or Kyverno wrote.
pub const WEBHOOK_MANAGED_BY: &str = "webhook.kyverno.io/managed-by";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WebhookKind {
    Mutating,
    Validating,
}

impl WebhookKind {
    pub fn of(hook: &Hook) -> Self {
        if hook.is_mutating { Self::Mutating } else { Self::Validating }
    }

    pub fn configurations(self) -> Collection {
        let plural = match self {
            Self::Mutating => "mutatingwebhookconfigurations",
            Self::Validating => "validatingwebhookconfigurations",
        };
        Collection::new("admissionregistration.k8s.io/v1", plural)
    }
}
