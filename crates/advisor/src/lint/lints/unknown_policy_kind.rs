use kanon_api::closest;
use kanon_engine::PolicyKind;
use kanon_value::FieldPath;

use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::finding::suggest;
use crate::lint::subject::DocumentType;

pub(super) static LINT: Lint = Lint {
    code: "K003",
    name: "unknown-policy-kind",
    summary: "An apiVersion and kind that name no policy",
    severity: Severity::Error,
    warns_on_admission: false,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    if subject.family != DocumentType::Unrecognised {
        return;
    }
    let [api_version, kind] = ["apiVersion", "kind"].map(|key| subject.document.str_at(&[key]));
    let names = PolicyKind::ALL.iter().map(|known| known.as_str());
    let meant = closest(kind, names.chain(["PolicyException", "GlobalContextEntry"]));
    let known = PolicyKind::ALL.iter().find(|known| known.as_str() == kind);
    let (field, help) = match known {
        Some(known) => ("apiVersion", format!("a {kind} is in the API group {}", known.group())),
        None => ("kind", suggest(meant, "`kanon crds` prints the kinds there are")),
    };
    report.add(&FieldPath::of(&[field]), format!("{api_version} has no kind `{kind}`"), help);
}
