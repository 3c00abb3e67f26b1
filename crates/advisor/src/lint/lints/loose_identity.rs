use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::part::Part;

pub(super) static LINT: Lint = Lint {
    code: "K107",
    name: "loose-identity",
    summary: "A keyless attestor that strangers can satisfy",
    severity: Severity::Warning,
    warns_on_admission: true,
    check,
};

const HELP: &str = "name both the subject and the issuer of your own pipeline";

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    let rules = subject.rules();
    let mut owners = Vec::from_iter(rules.iter().map(|rule| rule.at(&["validate", "manifests"])));
    for entry in rules.iter().flat_map(|rule| rule.items(&["verifyImages"])) {
        let is_cosign = entry.at(&["type"]).text() != "Notary";
        let names_signer = ["key", "roots"].iter().any(|key| entry.at(&[key]).is_set());
        for attestation in entry.items(&["attestations"]) {
            let has_attestors = !attestation.items(&["attestors"]).is_empty();
            if is_cosign && !has_attestors && !names_signer && !entry.at(&["subject"]).is_set() {
                let message = "with no attestors, anyone may have made this attestation";
                report.add(&attestation.path, message, "add `attestors` to the attestation");
            }
            owners.push(attestation);
        }
        if ["subject", "issuer"].iter().any(|key| entry.at(&[key]).is_set()) {
            check_identity(&entry, &entry, report);
        }
        owners.push(entry);
    }
    let mut sets = Vec::from_iter(owners.iter().flat_map(|owner| owner.items(&["attestors"])));
    while let Some(set) = sets.pop() {
        for entry in set.items(&["entries"]) {
            let keyless = entry.at(&["keyless"]);
            if keyless.is_set() {
                check_identity(&keyless, &keyless, report);
            }
            sets.extend(Some(entry.at(&["attestor"])).filter(Part::is_set));
        }
    }
    for attestor in subject.spec().items(&["attestors"]) {
        let keyless = attestor.at(&["cosign", "keyless"]);
        let identities = keyless.items(&["identities"]);
        if identities.is_empty() && keyless.is_set() {
            check_identity(&keyless, &keyless, report);
        }
        identities.iter().for_each(|identity| check_identity(identity, &keyless, report));
    }
}

/// Under `roots` of the policy's own, or with an extension to match, a wildcard may be meant.
fn check_identity(identity: &Part<'_>, keyless: &Part<'_>, report: &mut Reporter<'_>) {
    let is_narrowed = ["roots", "additionalExtensions"].iter().any(|it| keyless.at(&[it]).is_set());
    for field in ["subject", "issuer"] {
        let [plain, regex, expression] =
            ["", "RegExp", "Expression"].map(|suffix| identity.at(&[&format!("{field}{suffix}")]));
        let given = Vec::from_iter(
            [&plain, &regex, &expression].into_iter().filter(|it| !it.text().is_empty()),
        );
        if given.is_empty() {
            let message = format!(
                "with no {field}, an older signature from any {field} is accepted, and no bundle is"
            );
            report.add(&identity.path, message, HELP);
            return;
        }
        if let Some(open) = given.iter().find(|it| {
            !is_narrowed && matches_anyone(it.text(), field == "subject" && it.path == regex.path)
        }) {
            report.add(&open.path, format!("this matches any {field}"), HELP);
        }
    }
}

/// Whether a wildcard or regular expression fixes nothing but a scheme and a public forge.
fn matches_anyone(pattern: &str, is_regex: bool) -> bool {
    let letters = pattern.replace(|letter: char| !letter.is_alphanumeric(), "");
    let letters = letters.strip_prefix("https").unwrap_or(&letters);
    // A regular expression is not anchored.
    let is_open = pattern.contains(['*', '+']) || (is_regex && !pattern.ends_with('$'));
    is_open && matches!(letters, "" | "githubcom" | "gitlabcom")
}
