use kanon_engine::admission::route::{Hook, Round};

use crate::Collection;

/// The label on the webhook configurations that kanon or Kyverno wrote.
pub const WEBHOOK_MANAGED_BY: &str = "webhook.kyverno.io/managed-by";

/// The label on a shadow's, which Kyverno and its uninstall must not take for theirs.
const WEBHOOK_OF_SHADOW: &str = "kanon/shadow";

pub fn webhook_label(is_shadow: bool) -> &'static str {
    if is_shadow { WEBHOOK_OF_SHADOW } else { WEBHOOK_MANAGED_BY }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WebhookKind {
    Mutating,
    Validating,
}

impl WebhookKind {
    pub fn of(hook: &Hook) -> Self {
        if hook.is_mutating { Self::Mutating } else { Self::Validating }
    }

    pub fn of_round(round: Round) -> Self {
        if round == Round::Mutating { Self::Mutating } else { Self::Validating }
    }

    pub fn configurations(self) -> Collection {
        let plural = match self {
            Self::Mutating => "mutatingwebhookconfigurations",
            Self::Validating => "validatingwebhookconfigurations",
        };
        Collection::new("admissionregistration.k8s.io/v1", plural)
    }
}
