//! What `kubectl get` shows.

use kanon_value::{Value, value};

#[derive(Clone, Copy)]
pub struct Column {
    name: &'static str,
    data_type: &'static str,
    path: &'static str,
    wide_only: bool,
}

impl Column {
    const fn new(name: &'static str, data_type: &'static str, path: &'static str) -> Self {
        Self { name, data_type, path, wide_only: false }
    }

    const fn wide_only(self) -> Self {
        Self { wide_only: true, ..self }
    }

    pub fn render(self) -> Value {
        let mut column = value!({"name": self.name, "type": self.data_type, "jsonPath": self.path});
        if self.wide_only {
            column.set_at(&["priority"], 1);
        }
        column
    }
}

const fn text(name: &'static str, path: &'static str) -> Column {
    Column::new(name, "string", path)
}

const fn count(name: &'static str, path: &'static str) -> Column {
    Column::new(name, "integer", path)
}

const AGE: Column = Column::new("Age", "date", ".metadata.creationTimestamp");

pub const RULE_POLICY: &[Column] = &[
    Column::new("Admission", "boolean", ".spec.admission"),
    Column::new("Background", "boolean", ".spec.background"),
    text("Ready", r#".status.conditions[?(@.type == "Ready")].status"#),
    AGE,
    text("Failure Policy", ".spec.failurePolicy").wide_only(),
    count("Validate", ".status.rulecount.validate").wide_only(),
    count("Mutate", ".status.rulecount.mutate").wide_only(),
    count("Generate", ".status.rulecount.generate").wide_only(),
    count("Verify Images", ".status.rulecount.verifyimages").wide_only(),
    text("Message", r#".status.conditions[?(@.type == "Ready")].message"#),
];

pub const CLEANUP_POLICY: &[Column] = &[text("Schedule", ".spec.schedule"), AGE];

pub const CEL_POLICY: &[Column] = &[AGE, text("Ready", ".status.conditionStatus.ready")];

pub const GENERATING_POLICY: &[Column] = &[AGE];

pub const EXCEPTION: &[Column] = &[
    AGE,
    text("Expires", ".status.expiresAt"),
    Column::new("Expired", "boolean", ".status.expired"),
    Column::new("Last Used", "date", ".status.lastUsed"),
    text("Last Needed By", ".status.neededBy[0].workload"),
];

pub const GLOBAL_CONTEXT_ENTRY: &[Column] = &[
    AGE,
    text("Refresh Interval", ".spec.apiCall.refreshInterval"),
    Column::new("Last Refresh", "date", ".status.lastRefreshTime"),
];

pub const UPDATE_REQUEST: &[Column] = &[
    text("Policy", ".spec.policy"),
    text("RuleType", ".spec.requestType"),
    text("ResourceKind", ".spec.resource.kind"),
    text("ResourceName", ".spec.resource.name"),
    text("ResourceNamespace", ".spec.resource.namespace"),
    text("Status", ".status.state"),
    AGE,
];

pub const POLICY_REPORT: &[Column] = &report(false);

pub const OPEN_REPORT: &[Column] = &report(true);

const fn report(scope_is_wide_only: bool) -> [Column; 8] {
    [
        Column { wide_only: scope_is_wide_only, ..text("Kind", ".scope.kind") },
        Column { wide_only: scope_is_wide_only, ..text("Name", ".scope.name") },
        count("Pass", ".summary.pass"),
        count("Fail", ".summary.fail"),
        count("Warn", ".summary.warn"),
        count("Error", ".summary.error"),
        count("Skip", ".summary.skip"),
        AGE,
    ]
}

pub const EPHEMERAL_REPORT: &[Column] = &[
    text("Source", r".metadata.labels['audit\.kyverno\.io/source']"),
    text("Group", r".metadata.labels['audit\.kyverno\.io/resource\.group']"),
    text("Kind", r".metadata.labels['audit\.kyverno\.io/resource\.kind']"),
    text("Owner", r".metadata.annotations['audit\.kyverno\.io/resource\.name']"),
    count("Pass", ".spec.summary.pass"),
    count("Fail", ".spec.summary.fail"),
    count("Warn", ".spec.summary.warn"),
    count("Error", ".spec.summary.error"),
    count("Skip", ".spec.summary.skip"),
    AGE,
    text("Uid", r".metadata.labels['audit\.kyverno\.io/resource\.uid']").wide_only(),
    text("Hash", r".metadata.labels['audit\.kyverno\.io/resource\.hash']").wide_only(),
];
