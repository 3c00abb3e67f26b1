//! Rewrites arguments written for Kyverno's Go programs into the form that clap parses.

use std::ffi::OsString;

use clap::{Arg, ArgAction, Command};
use kanon_cluster::config::go_bool;

/// Headings in `--help`.
pub const CLUSTER: &str = "Cluster";
pub const INPUT: &str = "Input";
pub const REQUEST: &str = "Request";

/// Flags that every Kyverno command takes, folded. One that has no such flag of its own ignores them.
const GLOBAL_SWITCHES: [&str; 7] = [
    "adddirheader",
    "alsologtostderr",
    "legacystderrthresholdbehavior",
    "logtostderr",
    "oneoutput",
    "skipheaders",
    "skiplogheaders",
];
const GLOBAL_OPTIONS: [&str; 9] = [
    "alsologtostderrthreshold",
    "kubeconfig",
    "logbacktraceat",
    "logdir",
    "logfile",
    "logfilemaxsize",
    "stderrthreshold",
    "v",
    "vmodule",
];

/// `--name`, `-name`, or either with `=value`.
struct Flag<'a> {
    folded: String,
    value: Option<&'a str>,
}

impl<'a> Flag<'a> {
    fn parse(argument: &'a OsString) -> Option<Self> {
        let text = argument.to_str()?.strip_prefix('-')?;
        let (name, value) = match text.strip_prefix('v') {
            Some(level) if level.parse::<u32>().is_ok() => ("v", Some(level)),
            _ => text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value))),
        };
        Some(Self { folded: fold(name), value }).filter(|flag| !flag.folded.is_empty())
    }

    fn is_global(&self) -> bool {
        GLOBAL_SWITCHES.iter().chain(&GLOBAL_OPTIONS).any(|name| *name == self.folded)
    }

    fn takes_next_argument(&self) -> bool {
        self.value.is_none() && GLOBAL_OPTIONS.contains(&self.folded.as_str())
    }

    /// The argument of `command` that this names, and the way that `command` spells it.
    fn resolve<'c>(&self, command: &'c Command) -> Option<(&'c Arg, String)> {
        let by_letter = || {
            let letter = self.folded.parse::<char>().ok()?;
            let arg = command.get_arguments().find(|arg| arg.get_short() == Some(letter))?;
            Some((arg, format!("-{letter}")))
        };
        let by_name = command.get_arguments().find_map(|arg| {
            let mut names =
                arg.get_long().into_iter().chain(arg.get_all_aliases().into_iter().flatten());
            Some((arg, format!("--{}", names.find(|name| fold(name) == self.folded)?)))
        });
        by_name.or_else(by_letter)
    }
}

/// What the camelCase, kebab-case and snake_case spellings of a name have in common. A single
/// letter keeps its case.
fn fold(name: &str) -> String {
    let letters = name.replace(['-', '_'], "");
    if letters.len() > 1 { letters.to_ascii_lowercase() } else { letters }
}

/// Accepts any spelling of a flag's name, `--switch=false`, and global flags at any position.
pub fn normalize(root: &Command, arguments: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments = arguments.into_iter().peekable();
    let mut normalized: Vec<OsString> = arguments.next().into_iter().collect();
    let (mut command, mut early) = (root, Vec::new());
    while let Some(argument) = arguments.peek() {
        if let Some(subcommand) = command.find_subcommand(argument) {
            command = subcommand;
            normalized.extend(arguments.next());
        } else if let Some(flag) = Flag::parse(argument).filter(Flag::is_global) {
            let length = if flag.takes_next_argument() { 2 } else { 1 };
            early.extend(arguments.by_ref().take(length));
        } else {
            break;
        }
    }
    let mut arguments = early.into_iter().chain(arguments);
    while let Some(argument) = arguments.next() {
        if argument == "--" {
            normalized.push(argument);
            break;
        }
        match Flag::parse(&argument).map(|flag| (flag.resolve(command), flag)) {
            Some((Some((arg, spelling)), Flag { value, .. })) => {
                let is_switch = matches!(arg.get_action(), ArgAction::SetTrue);
                match (value, value.filter(|_| is_switch).and_then(go_bool)) {
                    (_, Some(false)) => normalized.retain(|earlier| *earlier != *spelling),
                    (None, _) | (_, Some(true)) => normalized.push(spelling.into()),
                    (Some(value), None) => normalized.push(format!("{spelling}={value}").into()),
                }
            }
            Some((None, flag)) if flag.is_global() => {
                if flag.takes_next_argument() {
                    arguments.next();
                }
            }
            _ => normalized.push(argument),
        }
    }
    normalized.extend(arguments);
    normalized
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normalized(line: &str) -> String {
        let run = Command::new("run")
            .arg(Arg::new("interval").long("scanInterval"))
            .arg(Arg::new("kubeconfig").long("kubeconfig"))
            .arg(Arg::new("table").long("as-table").short('t').action(ArgAction::SetTrue));
        let words =
            normalize(&Command::new("k").subcommand(run), line.split(' ').map(OsString::from));
        words.iter().map(|word| word.to_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn every_spelling_becomes_the_declared_one() {
        assert_eq!(
            normalized("k run --scan-interval 1h --asTable"),
            "k run --scanInterval 1h --as-table"
        );
        assert_eq!(normalized("k run -scanInterval=a=b"), "k run --scanInterval=a=b");
    }

    #[test]
    fn a_switch_takes_a_go_boolean() {
        assert_eq!(normalized("k run --as-table=true -t=1"), "k run --as-table -t");
        assert_eq!(normalized("k run --as-table --as-table=false"), "k run");
        assert_eq!(normalized("k run --as-table=maybe"), "k run --as-table=maybe");
    }

    #[test]
    fn global_flags_are_ignored_unless_the_command_has_them() {
        assert_eq!(
            normalized("k -v 4 --kubeconfig c run a --log_file=x --logtostderr -v6 b"),
            "k run --kubeconfig c a b"
        );
    }

    #[test]
    fn operands_and_unknown_flags_are_kept() {
        assert_eq!(normalized("k run - --nope -- --asTable -v"), "k run - --nope -- --asTable -v");
    }
}
