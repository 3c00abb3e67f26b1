//! The messages of CEL validations, in which nothing is substituted.

use super::{FlawKind, Site};

pub(super) fn check(text: &str, site: &mut Site<'_>) {
    let mut inner =
        text.split("{{").skip(1).filter_map(|rest| Some(rest.split_once("}}")?.0.trim()));
    // A message may speak of `{{ }}` itself, or of Helm's `{{ .Values }}`.
    if let Some(variable) = inner.find(|it| it.starts_with(char::is_alphabetic)) {
        let message =
            format!("`{{{{ {variable} }}}}` is shown as it is: CEL's messages have no variables");
        let help = "use `messageExpression`, as in `object.metadata.name + ' is not allowed'`";
        site.add(FlawKind::BracesInMessage, message, help, true);
    }
}
