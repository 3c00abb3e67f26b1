//! What a replay found, for a terminal or as JSON.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};

use kanon_decisions::history::{Filter, Period};
use kanon_offline::replay::{Flip, FlipGroup, Flips, Unreplayable};
use kanon_value::Str;
use serde::Serialize;

use crate::load::describe_period;
use crate::output::{self, Palette, TextOrJson, Tone, text};

/// Whether kept calls get their recorded answers under their own policies.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reproduction {
    pub calls: usize,
    pub with_lookups: usize,
    /// The ids of those that do not.
    pub different: Vec<Str>,
    pub different_and_masked: Vec<Str>,
}

pub fn print_reproduction(
    out: &mut dyn Write,
    format: TextOrJson,
    found: &Reproduction,
) -> io::Result<()> {
    if format == TextOrJson::Json {
        return output::json(out, found);
    }
    found
        .different
        .iter()
        .try_for_each(|id| writeln!(out, "{} gets another answer", text::line(id)))?;
    for id in &found.different_and_masked {
        writeln!(out, "{} gets another answer, with its masked values", text::line(id))?;
    }
    let calls = text::count(found.calls, "kept request", "kept requests");
    let same = found.calls - found.different.len() - found.different_and_masked.len();
    writeln!(
        out,
        "Replayed {calls} under their own policies, {} with lookups: {same} get the recorded answer.",
        found.with_lookups
    )
}

fn phrase(flip: Flip) -> (Tone, &'static str) {
    match flip {
        Flip::NowRefused => (Tone::Bad, "would be refused"),
        Flip::NowAdmitted => (Tone::Good, "would be admitted"),
        Flip::Unknown => (Tone::Doubtful, "unknown"),
    }
}

fn print_group(out: &mut dyn Write, group: &FlipGroup, palette: Palette) -> io::Result<()> {
    let FlipGroup { key, count, detail, id, time } = group;
    let ((tone, phrase), rule) = (phrase(key.flip), format!("{}/{}", key.policy, key.rule));
    let requests = format!("{count} × {} {} by {}", key.operation, key.kind, key.user);
    let rule = text::line(rule.trim_end_matches('/'));
    writeln!(out, "    {}: {} ({rule})", text::line(&requests), palette.paint(tone, phrase))?;
    if key.flip != Flip::NowAdmitted {
        text::lines(detail).lines().try_for_each(|line| writeln!(out, "      {line}"))?;
    }
    writeln!(out, "      last at {time:.0}, id {}", text::line(id))
}

fn counts(by_name: &BTreeMap<impl Display, usize>) -> String {
    let counts = Vec::from_iter(by_name.iter().map(|(name, count)| format!("{count} × {name}")));
    text::line(&counts.join(", ")).into()
}

pub fn print_flips(
    out: &mut dyn Write,
    format: TextOrJson,
    flips: &Flips,
    period: Option<&Period>,
    filter: &Filter,
) -> io::Result<()> {
    let (groups, palette) = (Vec::from_iter(flips.groups()), Palette::for_stdout());
    if format == TextOrJson::Json {
        return output::json(
            out,
            &serde_json::json!({"summary": flips, "period": period, "flips": groups}),
        );
    }
    for in_namespace in groups.chunk_by(|a, b| a.key.namespace == b.key.namespace) {
        let namespace = in_namespace.first().map_or("", |it| &it.key.namespace);
        writeln!(out, "{}", palette.paint(Tone::Heading, super::print::heading(namespace)))?;
        for of_workload in in_namespace.chunk_by(|a, b| a.key.workload == b.key.workload) {
            let workload = of_workload
                .first()
                .map(|it| it.key.workload.replacen('/', " ", 1))
                .unwrap_or_default();
            writeln!(out, "  {}", palette.paint(Tone::Name, text::line(&workload)))?;
            of_workload.iter().try_for_each(|group| print_group(out, group, palette))?;
        }
        writeln!(out)?;
    }
    let requests = text::count(flips.requests, "request", "requests");
    writeln!(
        out,
        "Replayed {requests}{}",
        if groups.is_empty() { ": no verdict would change." } else { "." }
    )?;
    flips
        .flipped
        .iter()
        .try_for_each(|(flip, count)| writeln!(out, "  {}: {count}", phrase(*flip).1))?;
    if flips.requests > 0 {
        writeln!(out, "  kinds: {}", counts(&flips.kinds))?;
    }
    for (policy, _) in flips.tried.iter().filter(|(_, is_tried)| !**is_tried) {
        let untried = palette.paint(Tone::Doubtful, "not tried");
        writeln!(out, "  {untried}, since no request is of its kinds: {}", text::line(policy))?;
    }
    if flips.masked > 0 {
        writeln!(out, "  replayed with masked values: {}", flips.masked)?;
    }
    for (cause, requests) in &flips.passed_over {
        let cause = match cause {
            Unreplayable::NoBody => "the log has no object",
            Unreplayable::Failed => "they failed for another reason",
            Unreplayable::RefusedAlready => "admission refused them already",
        };
        writeln!(out, "  passed over, since {cause}: {}", counts(requests))?;
    }
    if flips.requests > 0 && flips.refused_then == flips.requests {
        writeln!(
            out,
            "All of them were refused at the time. To see new refusals, keep admitted requests too."
        )?;
    } else if let Some(share) = flips.share {
        let percent = (share * 1e6).round() / 1e4;
        writeln!(
            out,
            "These are a sample: as few as {percent}% of the admitted requests were kept."
        )?;
    }
    period
        .iter()
        .flat_map(|it| describe_period(it, filter))
        .try_for_each(|line| writeln!(out, "{line}"))
}
