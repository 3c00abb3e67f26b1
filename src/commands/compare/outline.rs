//! What a comparison says, in the order and the words that the text and the page share.

use kanon_api::meta::ObjectReference;
use kanon_compare::{
    AdmissionComparison, Cause, ChartValues, Comparison, Conclusion, Finding, Generated,
    GeneratedChange, NOT_SCANNED, Obstacle, Reachable, ReportComparison, Said, Tally, Usage,
};

use crate::output::Tone;
use crate::output::text::count;

pub struct Outline {
    pub subject: String,
    pub sections: Vec<Section>,
    pub figure: String,
    pub is_yes: bool,
    pub answer: String,
    pub reasons: Vec<String>,
}

pub struct Section {
    pub title: &'static str,
    pub lines: Vec<String>,
    /// Rows of cells, with the heading first.
    pub table: Vec<Vec<String>>,
    pub groups: Vec<Group>,
}

pub struct Group {
    pub tone: Tone,
    pub label: String,
    pub title: String,
    pub notes: Vec<String>,
    pub items: Vec<String>,
}

impl Section {
    fn new(title: &'static str, lines: Vec<String>, groups: Vec<Group>) -> Self {
        Self { title, lines, table: Vec::new(), groups }
    }
}

impl Outline {
    pub fn of(comparison: &Comparison) -> Self {
        let Comparison { time, cluster, image, policies, differences, conclusion, .. } = comparison;
        let Conclusion { same, compared, left_out, switch, reasons, accepted } = conclusion;
        let sections = [
            (!differences.is_empty()).then(|| reachable(differences)),
            comparison.values.as_ref().map(values),
            (!comparison.obstacles.is_empty()).then(|| obstacles(&comparison.obstacles)),
            comparison.generated.as_ref().map(generated),
            comparison.reports.as_ref().map(|it| reports(it, differences)),
            comparison.admission.as_ref().map(|it| admission(it, differences)),
        ];
        let place = image
            .as_ref()
            .zip(cluster.as_ref())
            .map(|(image, cluster)| format!("{image} at {cluster}"));
        // Rounded down, so that only all of them is 100%.
        let share = (same * 10_000)
            .checked_div(*compared)
            .map(|it| format!(" ({}.{:02}%)", it / 100, it % 100));
        let more = (*left_out > 0).then(|| format!(" {left_out} more could not be compared."));
        let more = more.unwrap_or_default();
        Self {
            subject: format!(
                "{}, with {}, on {time}",
                place.as_deref().unwrap_or("Kyverno's log"),
                count(*policies, "policy", "policies")
            ),
            sections: sections.into_iter().flatten().collect(),
            figure: format!(
                "{same} of {compared} are the same{}.{more}",
                share.unwrap_or_default()
            ),
            is_yes: *switch,
            answer: match (switch, accepted.join(", ").as_str()) {
                (false, _) => "Ready to switch: no".into(),
                (true, "") => "Ready to switch: yes".into(),
                (true, names) => format!("Ready to switch: yes, with {names} accepted"),
            },
            reasons: reasons.clone(),
        }
    }
}

/// Markdown without its links' targets.
fn plain(markdown: &str) -> String {
    let mut parts = markdown.split("](");
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        text.rfind('[').into_iter().for_each(|at| _ = text.remove(at));
        text.push_str(part.split_once(')').map_or(part, |(_, rest)| rest));
    }
    text
}

fn both_sides(Reachable { difference, .. }: &Reachable) -> Vec<String> {
    vec![
        format!("In Kyverno: {}", plain(&difference.kyverno)),
        format!("In kanon: {}", plain(&difference.kanon)),
    ]
}

fn reachable(differences: &[Reachable]) -> Section {
    let group = |it: &Reachable| Group {
        tone: Tone::Name,
        label: it.difference.name.to_string(),
        title: match it.policies.split_at_checked(2) {
            Some((first, more @ [_, _, ..])) => {
                format!("{} and {} more", first.join(", "), more.len())
            }
            _ => it.policies.join(", "),
        },
        notes: both_sides(it),
        items: Vec::new(),
    };
    let line = "They need not show in today's objects. docs/compatibility.md also has those that concern no policy.";
    Section::new(
        "Deliberate differences that these policies can meet",
        vec![line.into()],
        differences.iter().map(group).collect(),
    )
}

fn values(values: &ChartValues) -> Section {
    let line = match (&values.unread, values.without_effect.join(", ").as_str()) {
        (Some(cause), _) => format!("Not checked: {cause}. Give them with --values."),
        (None, "") => "Each has its effect.".into(),
        (None, keys) => format!("These would have no effect: {keys}."),
    };
    Section::new("Chart values", vec![line], Vec::new())
}

fn obstacles(obstacles: &[Obstacle]) -> Section {
    let group = |it: &Obstacle| Group {
        tone: Tone::Bad,
        label: it.subject.clone(),
        title: it.consequence.into(),
        notes: it.causes.clone(),
        items: Vec::new(),
    };
    Section::new("What kanon would not accept", Vec::new(), obstacles.iter().map(group).collect())
}

fn generated(Generated { objects, changes, unchecked }: &Generated) -> Section {
    let mut lines = vec![format!("Checked: {objects}. Would change: {}.", changes.len())];
    lines.extend(
        unchecked.iter().map(|(policy, cause)| format!("Not checked for {policy}: {cause}")),
    );
    let mut changes = Vec::from_iter(changes);
    changes.sort_by_key(|it| (it.action, &it.policy, &it.rule));
    let groups =
        changes.chunk_by(|a, b| (a.action, &a.policy, &a.rule) == (b.action, &b.policy, &b.rule));
    let item = |it: &&GeneratedChange| match it.fields.join(", ").as_str() {
        "" => resource(&it.resource),
        fields => format!("{}: {fields}", resource(&it.resource)),
    };
    let group = |like: &[&GeneratedChange]| {
        let first = like.first()?;
        let (label, title) = (format!("would {}", first.action), rule(&first.policy, &first.rule));
        Some(Group {
            tone: Tone::Bad,
            label,
            title,
            notes: Vec::new(),
            items: like.iter().map(item).collect(),
        })
    };
    Section::new("Generated objects", lines, groups.filter_map(group).collect())
}

fn tally(tally: Tally) -> String {
    let Tally { same, deliberate, unexplained, stale, unchecked } = tally;
    format!(
        "{same} the same, {deliberate} deliberately different, {unexplained} unexplained, {stale} stale, {unchecked} unchecked."
    )
}

fn reports(reports: &ReportComparison, differences: &[Reachable]) -> Section {
    let ReportComparison { objects, results, reworded, from_admission, unread_kinds, findings } =
        reports;
    let of = format!(
        "{} for {}",
        count(results.total(), "result", "results"),
        count(*objects, "object", "objects")
    );
    let mut lines = vec![format!("{of}: {}", tally(*results))];
    lines.extend(
        (*reworded > 0)
            .then(|| format!("Of the same ones, {reworded} would have another message.")),
    );
    lines.extend((*from_admission > 0).then(|| {
        format!("Left out: {from_admission} that only admission can give. --log compares those.")
    }));
    lines
        .extend(unread_kinds.iter().map(|(kind, cause)| format!("No {kind} is compared: {cause}")));
    Section::new("Reports", lines, groups(findings, differences))
}

fn admission(admission: &AdmissionComparison, differences: &[Reachable]) -> Section {
    let AdmissionComparison {
        from,
        to,
        requests,
        shadowed,
        acted_on,
        outside_log,
        findings,
        usage,
        ..
    } = admission;
    let period =
        from.zip(*to).map(|(from, to)| format!(" from {from:.0} to {to:.0}")).unwrap_or_default();
    let mut lines = vec![format!(
        "{}{period}: {}",
        count(requests.total(), "request", "requests"),
        tally(*requests)
    )];
    lines.push(format!("Kyverno refused, warned about or changed {acted_on} of them."));
    lines.push(match requests.total() - shadowed {
        0 => "The shadow has a record of each.".into(),
        replayed if *shadowed > 0 => format!("The shadow has a record of {shadowed}. The other {replayed} were replayed under today's policies."),
        _ => "They were replayed under today's policies.".into(),
    });
    lines.extend((*outside_log > 0).then(|| {
        format!("Not compared: {outside_log} of the shadow's records, from before or after Kyverno's log.")
    }));
    let unread = usage.iter().flatten().find_map(|it| it.unread.as_ref());
    lines.extend(
        unread.map(|cause| format!("Cannot read the latency and memory of every Pod: {cause}")),
    );
    let table = usage
        .as_ref()
        .filter(|it| it.iter().any(|it| it.pods > 0))
        .map(usage_table)
        .unwrap_or_default();
    Section { table, ..Section::new("Admission", lines, groups(findings, differences)) }
}

fn usage_table([kyverno, kanon]: &[Usage; 2]) -> Vec<Vec<String>> {
    let row = |name: &str, usage: &Usage| {
        let cells = [
            Some(name.to_owned()),
            Some(usage.calls.to_string()),
            usage.mean_ms.map(|it| format!("{it:.2} ms")),
            usage.p99_under_ms.map(|it| format!("{it} ms")),
            usage.memory_bytes.map(|it| format!("{} MiB", it >> 20)),
        ];
        cells.map(|cell| cell.unwrap_or("unknown".into())).to_vec()
    };
    let heading = ["Since its Pods started", "Calls", "Mean", "99% within", "Largest Pod"];
    vec![heading.map(String::from).to_vec(), row("Kyverno", kyverno), row("kanon", kanon)]
}

fn resource(ObjectReference { kind, namespace, name, .. }: &ObjectReference) -> String {
    format!("{kind} {}", [namespace.as_str(), name].join("/").trim_start_matches('/'))
}

fn rule(policy: &str, rule: &str) -> String {
    match (policy, rule) {
        ("", _) => "the whole request".into(),
        (_, "") => policy.into(),
        _ => format!("{policy}/{rule}"),
    }
}

/// Real differences are grouped by rule and results, and the others only by why they do not count.
fn groups(findings: &[Finding], differences: &[Reachable]) -> Vec<Group> {
    let is_real = |it: &Finding| match &it.cause {
        Cause::Unexplained(hint) => hint != NOT_SCANNED,
        other => matches!(other, Cause::Deliberate(_)),
    };
    let results = |it: &Finding| {
        format!(
            "{}: Kyverno {}, kanon {}",
            rule(&it.policy, &it.rule),
            it.kyverno.result,
            it.kanon.result
        )
    };
    let subject = |it: &Finding| match (it.request.as_str(), it.time) {
        ("", _) | (_, None) => resource(&it.resource),
        (request, Some(time)) => format!("{}, {request} at {time:.0}", resource(&it.resource)),
    };
    let group = |like: &[Finding]| {
        let first = like.first()?;
        let said = |who: &str, Said { message, .. }: &Said| {
            let message = Vec::from_iter(message.split_whitespace()).join(" ");
            (!message.is_empty()).then(|| format!("{who} on the first: {message}"))
        };
        let by_reason = |tone, label: &str, reason: &str| {
            let items = like.iter().map(|it| format!("{}, {}", subject(it), results(it))).collect();
            Some(Group {
                tone,
                label: label.into(),
                title: reason.into(),
                notes: Vec::new(),
                items,
            })
        };
        let (tone, label, mut notes) = match &first.cause {
            Cause::Unexplained(hint) if !is_real(first) => {
                return by_reason(Tone::Bad, "unexplained", hint);
            }
            Cause::Unexplained(hint) => (
                Tone::Bad,
                "unexplained",
                Vec::from_iter((!hint.is_empty()).then(|| format!("Note: {hint}"))),
            ),
            Cause::Deliberate(name) => {
                let known = differences.iter().find(|it| it.difference.name == *name);
                (Tone::Doubtful, name.as_str(), known.map(both_sides).unwrap_or_default())
            }
            Cause::Stale(reason) => return by_reason(Tone::Heading, "stale", reason),
            Cause::Unchecked(reason) => return by_reason(Tone::Heading, "unchecked", reason),
        };
        notes
            .extend(said("Kyverno", &first.kyverno).into_iter().chain(said("kanon", &first.kanon)));
        Some(Group {
            tone,
            label: label.into(),
            title: results(first),
            notes,
            items: like.iter().map(subject).collect(),
        })
    };
    let are_alike =
        |a: &Finding, b: &Finding| a.cause == b.cause && (!is_real(a) || results(a) == results(b));
    findings.chunk_by(are_alike).filter_map(group).collect()
}
