use kanon_engine::ApiResource;
use kanon_engine::KindSelector;
use kanon_value::wildcard;

use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::finding::suggest;
use crate::lint::kinds::Kinds;
use crate::lint::part::Part;
use crate::lint::subject::DocumentType;

pub(super) static LINT: Lint = Lint {
    code: "K101",
    name: "unknown-kind",
    summary: "A kind or resource that does not exist",
    severity: Severity::Warning,
    warns_on_admission: true,
    check,
};

const NOT_SERVED: &str = "`kubectl api-resources` lists what the cluster serves";

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    let known_kinds = &subject.linter.known_kinds;
    let owners = match subject.family {
        DocumentType::Cleanup | DocumentType::RuleException => vec![subject.spec()],
        _ => subject.rules(),
    };
    for block in owners.iter().flat_map(|owner| [owner.at(&["match"]), owner.at(&["exclude"])]) {
        block.kinds().iter().for_each(|kind| check_kind(kind, known_kinds, report));
    }
    for rule in subject.resource_rules() {
        rule.items(&["resources"])
            .iter()
            .for_each(|it| check_resource(&rule, it, known_kinds, report));
    }
}

fn check_kind(entry: &Part<'_>, known_kinds: &Kinds, report: &mut Reporter<'_>) {
    let selector = KindSelector::parse(entry.text());
    if wildcard::contains_wildcard(&selector.kind) || !known_kinds.select(&selector).is_empty() {
        return;
    }
    // `apps/Deployment` reads as the subresource Deployment of a kind called apps.
    let is_misread = selector.subresource.starts_with(char::is_uppercase);
    let (group, name) = match is_misread {
        true => (selector.kind.as_str(), &selector.subresource),
        false => (selector.group.as_str(), &selector.kind),
    };
    let meant = meant(known_kinds, name, &[group]);
    if meant.is_some() || is_misread || known_kinds.is_complete {
        let full = meant.map(|known| match known.kind.kind == *name {
            true => format!("{}/{name}", known.kind.api_version()),
            false => known.kind.kind.to_string(),
        });
        let fallback = if is_misread { "write `Kind` or `group/version/Kind`" } else { NOT_SERVED };
        let message = format!("`{}` matches no kind", entry.text());
        // The policy webhook asks the cluster, and has its own warning.
        report.add(&entry.path, message, suggest(full, fallback)).is_sure = false;
    }
}

fn check_resource(
    rule: &Part<'_>,
    entry: &Part<'_>,
    known_kinds: &Kinds,
    report: &mut Reporter<'_>,
) {
    let name = entry.text().split('/').next().unwrap_or_default();
    if name == "*" || !known_kinds.select_plural(rule, name).is_empty() {
        return;
    }
    let groups = rule.texts("apiGroups");
    let (help, is_sure) = match meant(known_kinds, name, &groups) {
        Some(known) if known.plural == name => {
            let (group, version) = (&known.kind.group, &known.kind.version);
            let help = format!("they need `apiGroups: [{group:?}]` and `apiVersions: [{version}]`");
            (help, groups.iter().all(|own| own != group && *own != "*"))
        }
        Some(known) => (suggest(Some(&known.plural), ""), !groups.contains(&"*")),
        None if known_kinds.is_complete => (NOT_SERVED.into(), true),
        None => return,
    };
    let message = format!("this rule's API groups and versions have no resource `{name}`");
    report.add(&entry.path, message, help).is_sure = is_sure;
}

/// The known kind that `name` is a slip for. Without a cluster, a kind that is merely like a known
/// one, or that is in a group of someone else's, is taken to be a custom one.
fn meant<'c>(known_kinds: &'c Kinds, name: &str, groups: &[&str]) -> Option<&'c ApiResource> {
    let is_known = |group: &&str| {
        !group.contains('.')
            || known_kinds.catalog.resources().any(|known| known.kind.group == **group)
    };
    if !known_kinds.is_complete && !groups.iter().all(is_known) {
        return None;
    }
    let name = name.to_lowercase();
    let distances = known_kinds.catalog.resources().flat_map(|known| {
        let spellings = [known.kind.kind.to_lowercase(), known.plural.to_string()];
        let alike = spellings.into_iter().filter(|own| own.len().abs_diff(name.len()) <= 1);
        alike.map(|own| strsim::osa_distance(&name, &own)).min().map(|distance| (distance, known))
    });
    let (distance, known) = distances.min_by_key(|(distance, _)| *distance)?;
    (distance <= usize::from(name.len() > 4)).then_some(known)
}
