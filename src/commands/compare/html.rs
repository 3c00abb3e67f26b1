//! A comparison as one page with no script, to attach to a change request.

use std::io::{self, Write};

use super::outline::{Group, Outline, Section};
use crate::output::Tone;
use crate::output::text::xml;

const STYLE: &str = concat!(include_str!("../report/page.css"), include_str!("page.css"));

pub fn write(out: &mut dyn Write, outline: &Outline) -> io::Result<()> {
    let Outline { subject, sections, figure, is_yes, answer, reasons } = outline;
    let (tone, answer) = (if *is_yes { "pass" } else { "fail" }, xml(answer));
    writeln!(
        out,
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{answer}</title>
<style>{STYLE}</style>
<header><h1>From Kyverno to kanon</h1><p class="quiet">{}</p></header>
<main>
<section id="answer" class="card {tone}"><h2>{answer}</h2><p>{figure}</p>"#,
        xml(subject)
    )?;
    write_list(out, reasons)?;
    writeln!(out, "</section>")?;
    // A terminal shows the end of a text, and a browser the start of a page.
    sections.iter().rev().try_for_each(|section| write_section(out, section))?;
    writeln!(out, "</main>\n</html>")
}

fn write_section(
    out: &mut dyn Write,
    Section { title, lines, table, groups }: &Section,
) -> io::Result<()> {
    writeln!(out, r#"<section class="card"><h2>{title}</h2>"#)?;
    lines.iter().try_for_each(|line| writeln!(out, "<p>{}</p>", xml(line)))?;
    if !table.is_empty() {
        writeln!(out, "<table>")?;
        for (tag, row) in ["th"].into_iter().chain(std::iter::repeat("td")).zip(table) {
            let cells =
                String::from_iter(row.iter().map(|cell| format!("<{tag}>{}</{tag}>", xml(cell))));
            writeln!(out, "<tr>{cells}</tr>")?;
        }
        writeln!(out, "</table>")?;
    }
    groups.iter().try_for_each(|group| write_group(out, group))?;
    writeln!(out, "</section>")
}

fn write_group(
    out: &mut dyn Write,
    Group { tone, label, title, notes, items }: &Group,
) -> io::Result<()> {
    let class = match tone {
        Tone::Bad => "fail",
        Tone::Doubtful => "warn",
        _ => "skip",
    };
    writeln!(
        out,
        r#"<div class="group {class}"><p><strong>{}</strong> {}</p>"#,
        xml(label),
        xml(title)
    )?;
    notes.iter().try_for_each(|note| writeln!(out, r#"<p class="quiet">{}</p>"#, xml(note)))?;
    if !items.is_empty() {
        let open = if items.len() <= 3 { " open" } else { "" };
        writeln!(out, "<details{open}><summary>{} in all</summary>", items.len())?;
        write_list(out, items)?;
        writeln!(out, "</details>")?;
    }
    writeln!(out, "</div>")
}

fn write_list(out: &mut dyn Write, items: &[String]) -> io::Result<()> {
    writeln!(
        out,
        "<ul>{}</ul>",
        String::from_iter(items.iter().map(|it| format!("<li>{}</li>", xml(it))))
    )
}
