//! Makes clap read flags as Go's `flag` package does.

use std::time::Duration;

use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches};

use super::Args;
use crate::config::go_bool;

/// Kyverno's switches that mean nothing here: they tune Go's runtime, its libraries, or work that
/// kanon always or never does.
const IGNORED_SWITCHES: &[&str] = &[
    "autoDeleteWebhooks",
    "autoMemLimitEnabled",
    "crdWatcher",
    "enableCosignLogging",
    "profile",
    "reportsCRDsSanityChecks",
    "add_dir_header",
    "alsologtostderr",
    "legacy_stderr_threshold_behavior",
    "logtostderr",
    "one_output",
    "skip_headers",
    "skip_log_headers",
];
const IGNORED_VALUES: &[&str] = &[
    "autoMemLimitRatio",
    "controllerRuntimeMetricsAddress",
    "eventsRateLimitBurst",
    "eventsRateLimitQPS",
    "exemplarFilter",
    "profileAddress",
    "profilePort",
    "resyncPeriod",
    "webhookRegistrationTimeout",
    "alsologtostderrthreshold",
    "log_backtrace_at",
    "log_dir",
    "log_file",
    "log_file_max_size",
    "stderrthreshold",
    "vmodule",
];

/// The ignored flags that were given.
#[derive(Clone, Debug, Default)]
pub struct Ignored(pub Vec<&'static str>);

impl FromArgMatches for Ignored {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name: &&str| {
            matches.value_source(name) == Some(clap::parser::ValueSource::CommandLine)
        };
        Ok(Self(IGNORED_SWITCHES.iter().chain(IGNORED_VALUES).copied().filter(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

impl clap::Args for Ignored {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &&'static str| Arg::new(*name).long(*name).hide(true);
        let switches = IGNORED_SWITCHES.iter().map(|name| flag(name).action(ArgAction::SetTrue));
        command.args(switches).args(IGNORED_VALUES.iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

/// Lets a switch take `=false`, and a repeated list replace itself.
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

impl Args {
    /// Reads another container's flags, whose names may be in any case and have any dashes.
    pub(crate) fn parse<'a>(
        arguments: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self, clap::Error> {
        let command =
            <Self as clap::Args>::augment_args(Command::new("serve").no_binary_name(true));
        let declared = |argument: &str| {
            let (name, value) = argument.split_at(argument.find('=').unwrap_or(argument.len()));
            let name = name.strip_prefix('-')?.replace('-', "");
            let long = command
                .get_arguments()
                .filter_map(Arg::get_long)
                .find(|long| long.eq_ignore_ascii_case(&name))?;
            Some(format!("--{long}{value}"))
        };
        let arguments = Vec::from_iter(
            arguments.into_iter().map(|it| declared(it).unwrap_or_else(|| it.to_owned())),
        );
        Self::from_arg_matches(&command.try_get_matches_from(arguments)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::serve::Role;

    fn parse(line: &str) -> Args {
        Args::parse(line.split_whitespace()).unwrap()
    }

    #[test]
    fn every_go_form_is_read() {
        let args = parse(
            "-v=4 --dumpPayload -backgroundScan=false --admissionReports=F -webhookTimeout 5 --renewBefore=1h30m",
        );
        assert_eq!(
            (args.v, args.webhook_timeout, args.renew_before),
            (4, 5, Duration::from_secs(5400))
        );
        assert!(args.dump_payload && !args.background_scan && !args.admission_reports);
        assert!(args.policy_reports && !args.enable_policy_exception);
    }

    #[test]
    fn both_spellings_are_one_flag_and_the_last_counts() {
        let args = parse(
            "--serverIP=a --server-ip=b --max-api-call-response-length=7 --roles=reports,cleanup --roles=admission \
             --enablePolicyException=false --enable-policy-exception --v=1 --v=6",
        );
        assert_eq!(
            (
                args.server_ip.as_ref().unwrap().host.as_str(),
                args.max_api_call_response_length,
                args.v
            ),
            ("b", 7, 6)
        );
        assert_eq!(args.roles, [Role::Admission]);
        assert!(args.enable_policy_exception);
    }

    #[test]
    fn flags_without_a_meaning_are_accepted_and_remembered() {
        let args = parse("--profile --resync-period=15m --reports-crds-sanity-checks=false");
        assert_eq!(args.ignored.0, ["profile", "reportsCRDsSanityChecks", "resyncPeriod"]);
    }

    #[test]
    fn the_server_address_alone_gives_a_url_that_reaches_the_listener() {
        let ports = |line| {
            (parse(line).webhook_address().unwrap().port, parse(line).listen_address().unwrap().1)
        };
        assert_eq!(ports("--serverIP=a"), (Some(9443), 9443));
        assert_eq!(ports("--serverIP=a:8443"), (Some(8443), 8443));
        assert_eq!(ports("--serverIP=a --webhookServerPort=9443"), (None, 9443));
    }

    #[test]
    fn a_mistake_is_refused() {
        for flag in [
            "--noSuchFlag",
            "--dumpPayload=maybe",
            "--renewBefore=-1h",
            "--webhookTimeout=31",
            "--roles=x",
        ] {
            assert!(Args::parse([flag]).is_err(), "{flag}");
        }
    }
}
