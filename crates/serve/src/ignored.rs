//! Kyverno's flags that kanon accepts and ignores.

use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches};
use kanon_flags::{KLOG_OPTIONS, KLOG_SWITCHES};

/// Kyverno's switches that mean nothing here: they tune Go's runtime, its libraries, or work that
/// kanon always or never does.
const IGNORED_SWITCHES: &[&str] = &[
    "autoDeleteWebhooks",
    "autoMemLimitEnabled",
    "blockLegacyPolicyAPIs",
    "crdWatcher",
    "enableCosignLogging",
    "profile",
    "reportsCRDsSanityChecks",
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
];

fn switches() -> impl Iterator<Item = &'static str> {
    IGNORED_SWITCHES.iter().chain(KLOG_SWITCHES).copied()
}

fn options() -> impl Iterator<Item = &'static str> {
    IGNORED_VALUES.iter().chain(KLOG_OPTIONS).copied()
}

/// The ignored flags that were given.
#[derive(Clone, Debug, Default)]
pub struct Ignored(pub Vec<&'static str>);

impl FromArgMatches for Ignored {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name: &&str| {
            matches.value_source(name) == Some(clap::parser::ValueSource::CommandLine)
        };
        Ok(Self(switches().chain(options()).filter(given).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

impl clap::Args for Ignored {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &'static str| Arg::new(name).long(name).hide(true);
        let switches = switches().map(|name| flag(name).action(ArgAction::SetTrue));
        command.args(switches).args(options().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
