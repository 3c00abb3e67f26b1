//! `kanon probe`: searches for objects that get past a policy, or that it trips over.

mod print;
mod save;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use kanon_engine::{Policy, PolicySet};
use kanon_offline::probe::{Finding, NotProbed, Probe};
use kanon_offline::simulation::Item;
use kanon_offline::world::{Network, World};
use kanon_value::FieldPath;

use crate::diagnostic::{Failure, Location, Result};
use crate::load::{self, FolderOptions, Place, resources};
use crate::output::ci::FindingsFormat;
use crate::{output, parallel};

/// Searches for objects that get past a policy, or that it trips over
///
/// It makes objects from the kinds' schemas, the samples and each policy's own constants, and shrinks
/// what it finds. Finding nothing proves nothing.
#[derive(clap::Args)]
pub struct Args {
    /// Files or folders of policies and their exceptions
    #[arg(required = true, value_name = "POLICY")]
    policies: Vec<PathBuf>,
    /// Objects to start from, in addition to the ones that are made
    #[arg(short, long = "resource", value_name = "PATH", value_delimiter = ',')]
    resources: Vec<PathBuf>,
    /// CustomResourceDefinitions, from whose schemas custom objects are made
    #[arg(long, value_name = "PATH", value_delimiter = ',')]
    crd_paths: Vec<PathBuf>,
    /// Search instead for objects on which these older policies decide otherwise
    #[arg(long, value_name = "PATH", value_delimiter = ',')]
    against: Vec<PathBuf>,
    /// How many objects to make for each policy
    #[arg(long, value_name = "N", default_value_t = 3000, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    objects: u32,
    /// The same seed makes the same objects
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Write a test suite for each finding, which fails until the policy is mended
    #[arg(long, value_name = "DIR", conflicts_with = "against")]
    save_tests: Option<PathBuf>,
    /// Write the objects that were made, in a file for each policy
    #[arg(long, value_name = "DIR", conflicts_with = "against")]
    save_objects: Option<PathBuf>,
    /// The format of the output
    #[arg(short, long, alias = "output-format", value_name = "FORMAT", default_value = "text")]
    output: FindingsFormat,
    #[command(flatten)]
    folders: FolderOptions,
}

#[derive(Default)]
struct Report<'a> {
    items: Vec<&'a Item>,
    probed: Vec<&'a Arc<Policy>>,
    objects: usize,
    findings: Vec<Finding>,
    not_probed: Vec<(&'a Arc<Policy>, NotProbed)>,
}

impl Report<'_> {
    fn locate(&self, policy: &Policy, path: &FieldPath) -> Option<Location> {
        load::locate_policy(self.items.iter().copied(), policy, path)
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let new = load::load_policies(&args.policies, &[], &args.folders)?;
    let old = load::load_policies(&args.against, &[], &args.folders)?;
    let [set, old_set] =
        [&new, &old].map(|items| PolicySet::from_iter(items.iter().map(|it| it.0.clone())));
    if set.policies().len() == 0 || (!args.against.is_empty() && old_set.policies().len() == 0) {
        return Err(Failure::new("found no policy to probe"));
    }
    let mut world = World::new(Network::new(false, Default::default()));
    world.network.close();
    world.random_seed = Some(args.seed);
    world.add_crds(
        Failure::gather(args.crd_paths.iter().map(|it| resources::crds(&Place::new(it))))?.concat(),
    );
    let samples = resources::find(&args.resources, &args.folders, &mut world)?;
    let samples = Vec::from_iter(samples.into_iter().map(|document| document.value));
    let probe = Probe {
        world: &world,
        set: &set,
        samples: &samples,
        seed: args.seed,
        objects: args.objects as usize,
    };
    let policies = Vec::from_iter(set.policies().chain(old_set.policies()));
    let folder = args.save_objects.as_deref().map(save::folder).transpose()?;
    let mut names = save::Names::default();
    let work = policies.iter().map(|policy| {
        let name = names.for_file(&policy.name().to_string());
        (policy, folder.as_ref().map(|it| it.join(format!("{name}.yaml"))))
    });
    let results = Failure::gather(parallel::each(work.collect(), |(policy, file)| {
        if !args.against.is_empty() {
            return Ok(probe.compare(policy, &old_set));
        }
        let mut made = Vec::new();
        let result = probe.run(policy, |it| made.extend(file.is_some().then(|| it.clone())));
        if let Some(file) = file.filter(|_| result.is_ok()) {
            save::objects(&file, made)?;
        }
        Ok(result)
    }))?;
    let mut report = Report { items: new.iter().chain(&old).collect(), ..Report::default() };
    for (policy, result) in policies.iter().copied().zip(results) {
        match result {
            Ok(probed) => {
                report.probed.push(policy);
                report.objects += probed.objects;
                report.findings.extend(probed.findings);
            }
            Err(cause) => report.not_probed.push((policy, cause)),
        }
    }
    if !args.against.is_empty() {
        // Both versions' words lead to the same disagreements.
        let mut seen = BTreeSet::new();
        report.findings.retain(|it| seen.insert((it.problem, it.policy.name().clone())));
    }
    let mut out = output::stdout();
    print::write(args.output, &report, &mut out)?;
    out.flush()?;
    if let Some(folder) = &args.save_tests {
        save::tests(folder, &probe, &report)?;
    }
    if report.probed.is_empty() {
        return Err(Failure::new("no policy could be probed"));
    }
    Ok(if report.findings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
