//! The flags that turn PolicyExceptions on. Reports and the command line also read them from the
//! admission controller's Deployment.

use kanon_engine::ExceptionScope;
use kanon_value::Value;

#[derive(Clone, Debug, clap::Args)]
#[command(rename_all = "camelCase")]
pub struct ExceptionFlags {
    /// Honour PolicyExceptions
    #[arg(long, help_heading = "Policies")]
    enable_policy_exception: bool,
    /// The namespace whose PolicyExceptions count, or * for all
    #[arg(long, default_value = "", help_heading = "Policies")]
    exception_namespace: String,
}

impl ExceptionFlags {
    pub fn scope(&self) -> ExceptionScope {
        match self.enable_policy_exception {
            true => ExceptionScope::of_namespace(&self.exception_namespace),
            false => ExceptionScope::Disabled,
        }
    }
}

/// `None` if the container's arguments do not tell.
pub fn exception_scope(container: &Value) -> Option<ExceptionScope> {
    let arguments = container.list_at(&["args"]).iter().filter_map(Value::as_str);
    let flags: ExceptionFlags = kanon_flags::parse_known(arguments).ok()?;
    // Only the kubelet knows what a variable stands for.
    (!flags.exception_namespace.contains("$(")).then(|| flags.scope())
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    #[test]
    fn the_flags_are_read_in_any_spelling_among_unknown_ones() {
        let scope = |args: &[&str]| exception_scope(&value!({"args": args}));
        assert_eq!(
            scope(&["serve", "--enablePolicyException=false"]),
            Some(ExceptionScope::Disabled)
        );
        assert_eq!(
            scope(&["--unknown", "-enablePolicyException=true"]),
            Some(ExceptionScope::Unset)
        );
        assert_eq!(
            scope(&["--enable-policy-exception", "--exceptionNamespace", "a"]),
            Some(ExceptionScope::Namespace("a".into()))
        );
        assert_eq!(scope(&["--enablePolicyException", "--exceptionNamespace=$(NS)"]), None);
    }
}
