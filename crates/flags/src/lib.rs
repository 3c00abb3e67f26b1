//! Reads flags as Kyverno's Go programs do, by rewriting them into the form that clap parses.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use clap::{Arg, ArgAction, Command};

/// The flags of Go's logging library, which every Kyverno program takes.
pub const KLOG_SWITCHES: &[&str] = &[
    "add_dir_header",
    "alsologtostderr",
    "legacy_stderr_threshold_behavior",
    "logtostderr",
    "one_output",
    "skip_headers",
    "skip_log_headers",
];
pub const KLOG_OPTIONS: &[&str] = &[
    "alsologtostderrthreshold",
    "log_backtrace_at",
    "log_dir",
    "log_file",
    "log_file_max_size",
    "stderrthreshold",
    "vmodule",
];

/// `--name`, `-name`, or either with `=value`.
struct Flag<'a> {
    folded: String,
    value: Option<&'a str>,
}

impl<'a> Flag<'a> {
    fn parse(argument: &'a OsStr) -> Option<Self> {
        let text = argument.to_str()?.strip_prefix('-')?;
        let (name, value) = match text.strip_prefix('v') {
            Some(level) if level.parse::<u32>().is_ok() => ("v", Some(level)),
            _ => text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value))),
        };
        Some(Self { folded: fold(name), value }).filter(|flag| !flag.folded.is_empty())
    }

    /// Whether every Kyverno command takes it. One that has no such flag of its own ignores it.
    fn is_global(&self) -> bool {
        self.is_global_option() || KLOG_SWITCHES.iter().any(|name| fold(name) == self.folded)
    }

    fn is_global_option(&self) -> bool {
        KLOG_OPTIONS.iter().chain(&["kubeconfig", "v"]).any(|name| fold(name) == self.folded)
    }

    fn takes_next_argument(&self) -> bool {
        self.value.is_none() && self.is_global_option()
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

/// Reads `arguments`, which do not start with a program's name.
pub fn parse<'a, T: clap::Args>(
    arguments: impl IntoIterator<Item = &'a str>,
) -> Result<T, clap::Error> {
    let command = command_of::<T>();
    let arguments = std::iter::once("kanon").chain(arguments).map(OsString::from);
    let arguments = normalize(&command, arguments);
    T::from_arg_matches(&command.try_get_matches_from(arguments)?)
}

/// Like [`parse`], but skips what `T` does not declare: those flags may be another version's.
pub fn parse_known<'a, T: clap::Args>(
    arguments: impl IntoIterator<Item = &'a str>,
) -> Result<T, clap::Error> {
    let command = command_of::<T>();
    let mut arguments = arguments.into_iter();
    let mut known = Vec::new();
    while let Some(argument) = arguments.next() {
        let Some(flag) = Flag::parse(argument.as_ref()) else { continue };
        let Some((declared, _)) = flag.resolve(&command) else { continue };
        known.push(argument);
        if flag.value.is_none() && !declared.is_require_equals_set() {
            known.extend(arguments.next());
        }
    }
    parse(known)
}

fn command_of<T: clap::Args>() -> Command {
    T::augment_args(Command::new("kanon")).args_override_self(true).mut_args(as_in_go)
}

pub fn go_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// Declares a flag so that a switch that is on by default takes `=false`, and a repeated list
/// replaces itself.
pub fn as_in_go(flag: Arg) -> Arg {
    if !matches!(flag.get_action(), ArgAction::SetTrue) {
        return flag.action(ArgAction::Set);
    }
    let flag =
        if flag.get_default_values().is_empty() { flag.default_value("false") } else { flag };
    let parse = |text: &str| go_bool(text).ok_or("expected true or false");
    let flag = flag.action(ArgAction::Set).value_parser(parse).value_name("BOOL");
    flag.num_args(0..=1).require_equals(true).default_missing_value("true")
}

pub fn duration(text: &str) -> Result<Duration, String> {
    let nanoseconds = kanon_value::duration::parse(text).map_err(|error| error.to_string())?;
    u64::try_from(nanoseconds)
        .map(Duration::from_nanos)
        .map_err(|_| "a duration cannot be negative".to_owned())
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
