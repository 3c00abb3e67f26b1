//! An impact for a terminal.

use std::io::{self, Write};

use kanon_advisor::impact::{Consequence, Impact, RuleImpact, Workload};

use crate::output::{Palette, Tone, text};

fn phrase(consequence: Consequence) -> &'static str {
    match consequence {
        Consequence::Deleted => "deleted",
        Consequence::RefusedOnUpdate => "refused on next update",
        Consequence::NewPodsRefused => "new Pods are refused",
        Consequence::RefusedOnCreate => "refused if created again",
        Consequence::ChangedOnUpdate => "changed on next update",
        Consequence::NewPodsChanged => "new Pods are changed",
        Consequence::ChangesAnother => "changes another resource",
        Consequence::Generates => "generates a resource",
        Consequence::Error => "cannot be evaluated",
    }
}

fn headline(finding: &RuleImpact) -> (Tone, String) {
    let phrase = phrase(finding.consequence);
    match finding.consequence {
        _ if finding.lifted => (Tone::Good, format!("no longer: {phrase}")),
        Consequence::NewPodsRefused if finding.tolerated => {
            (Tone::Bad, format!("tolerated, but its {phrase}"))
        }
        Consequence::RefusedOnCreate if finding.tolerated => {
            (Tone::Doubtful, format!("tolerated, but {phrase}"))
        }
        Consequence::NewPodsRefused => (Tone::Bad, format!("its {phrase}")),
        Consequence::NewPodsChanged => (Tone::Doubtful, format!("its {phrase}")),
        Consequence::Deleted | Consequence::RefusedOnUpdate | Consequence::RefusedOnCreate => {
            (Tone::Bad, phrase.into())
        }
        _ => (Tone::Doubtful, phrase.into()),
    }
}

fn print_workload(out: &mut dyn Write, workload: &Workload, palette: Palette) -> io::Result<()> {
    let Workload { resource, findings } = workload;
    writeln!(
        out,
        "  {}",
        palette.paint(Tone::Name, text::line(&format!("{} {}", resource.kind, resource.name)))
    )?;
    let is_own = |it: &RuleImpact| {
        (&it.resource.kind, &it.resource.name) == (&resource.kind, &resource.name)
    };
    let alike = |a: &RuleImpact, b: &RuleImpact| {
        !is_own(a)
            && (a.lifted, &a.resource.kind, a.consequence, &a.policy, &a.rule)
                == (b.lifted, &b.resource.kind, b.consequence, &b.policy, &b.rule)
    };
    for group in findings.chunk_by(alike) {
        let Some(finding) = group.first() else { continue };
        let (tone, headline) = headline(finding);
        let kind = &finding.resource.kind;
        let owned = match is_own(finding) {
            true => String::new(),
            false => format!("{}: ", text::count(group.len(), kind, &format!("{kind} objects"))),
        };
        let separator = if finding.rule.is_empty() { "" } else { "/" };
        let cause = format!("{}{separator}{}", finding.policy, finding.rule);
        writeln!(
            out,
            "    {}{} ({})",
            text::line(&owned),
            palette.paint(tone, headline),
            text::line(&cause)
        )?;
        if !finding.lifted && (is_own(finding) || !findings.iter().any(is_own)) {
            text::lines(&finding.detail)
                .lines()
                .try_for_each(|line| writeln!(out, "      {line}"))?;
        }
    }
    Ok(())
}

pub fn heading(namespace: &str) -> String {
    match namespace {
        "" => "Cluster-scoped".into(),
        namespace => format!("Namespace {}", text::line(namespace)),
    }
}

pub fn print(out: &mut dyn Write, impact: &Impact, palette: Palette) -> io::Result<()> {
    for group in impact.workloads.chunk_by(|a, b| a.resource.namespace == b.resource.namespace) {
        let heading = heading(group.first().map_or("", |it| &it.resource.namespace));
        writeln!(out, "{}", palette.paint(Tone::Heading, heading))?;
        group.iter().try_for_each(|workload| print_workload(out, workload, palette))?;
        writeln!(out)?;
    }
    let summary = &impact.summary;
    let checked = text::count(summary.resources, "resource", "resources");
    match impact.workloads.len() {
        0 => writeln!(out, "Checked {checked}: nothing would change.")?,
        count => writeln!(
            out,
            "Checked {checked}: {} affected.",
            text::count(count, "workload is", "workloads are")
        )?,
    }
    let counts = summary.by_consequence.iter().map(|(it, count)| (phrase(*it), *count));
    let others = [
        ("no longer affected by a rule", summary.lifted),
        ("refused already", summary.refused_already),
    ];
    counts
        .chain(others)
        .filter(|(_, count)| *count > 0)
        .try_for_each(|(what, count)| writeln!(out, "  {what}: {count}"))
}
