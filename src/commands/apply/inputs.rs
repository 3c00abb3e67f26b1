//! Finds what `apply` evaluates, and feeds it through the runner.

use std::path::PathBuf;

use kanon_engine::workload::CustomController;
use kanon_engine::{ApiResource, Payload, PolicySet, Stage};
use kanon_offline::runner::{Runner, names_subresource};
use kanon_offline::world::{GlobalEntry, RemoteCluster, World};
use kanon_value::{Document, Value};

use super::Args;
use super::printer::Printer;
use super::render::{Rendered, Renderer};
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::load::{Depth, Place, Policies, Unparsed, check_controllers, resources};
use crate::output::Progress;
use crate::parallel;

const RESOURCES_PER_BATCH: usize = 256;

enum Resources {
    /// No policy looks at any but its own resource, so each is parsed when its turn comes.
    Unparsed(Vec<Unparsed>),
    Parsed(Vec<Document>),
}

pub struct Inputs {
    resources: Resources,
    payloads: Vec<(Payload, Document)>,
}

impl Inputs {
    pub fn load(
        args: &Args,
        policies: &mut Policies,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<(Self, World)> {
        let mut world = args.world.load(warnings)?;
        if args.cluster {
            world.cluster = Some(args.kubeconfig.connect()?);
        }
        let unparsed = if args.cluster { Vec::new() } else { split_resources(args, warnings)? };
        resources::learn_from(&unparsed, &mut world);
        let is_defined = |controller: &CustomController| {
            world.catalog.resources().any(|it| controller.selector.matches_kind(&it.kind))
        };
        let looks_around = policies.accepted().any(|policy| {
            policy.traits().reads.lookups
                || !CustomController::all_in(policy.document()).iter().all(is_defined)
                || [Stage::Generate, Stage::MutateExisting]
                    .iter()
                    .any(|stage| policy.has_stage(*stage))
        });
        let resources = if looks_around || args.exceptions_within_resources {
            let parsed = Failure::gather(parallel::map(&unparsed, |document| {
                resources::parse(document, &world.catalog)
            }))?;
            let documents: Vec<Document> = parsed.into_iter().flatten().collect();
            if args.exceptions_within_resources {
                policies.add_exceptions_among(&documents)?;
            }
            world.resources.extend(documents.iter().map(|document| document.value.clone()));
            world.global_context = GlobalEntry::load_used(&world, policies.accepted())?;
            Resources::Parsed(documents)
        } else {
            Resources::Unparsed(unparsed)
        };
        check_controllers(policies.items(), &world)?;
        Ok((Self { resources, payloads: args.payloads.load()? }, world))
    }

    pub fn evaluate(
        &self,
        args: &Args,
        runner: &Runner,
        renderer: &Renderer<'_>,
        printer: &mut Printer<'_>,
    ) -> Result<()> {
        let evaluate = |document: &Document| {
            let is_context = GlobalEntry::is_defined_by(&document.value);
            if is_context {
                Ok(Rendered::default())
            } else {
                renderer.evaluate_document(document, Payload::Kubernetes)
            }
        };
        let total = match &self.resources {
            Resources::Unparsed(documents) => documents.len(),
            Resources::Parsed(documents) => documents.len(),
        };
        let mut progress = Progress::new("resources", Some(total).filter(|_| !args.cluster));
        let mut unreadable = Vec::new();
        let mut consume = |rendered: Result<Vec<Rendered>>| {
            progress.advance();
            match rendered {
                Ok(rendered) => rendered.into_iter().try_for_each(|rendered| printer.add(rendered)),
                Err(failure) => {
                    unreadable.push(Err::<(), _>(failure));
                    Ok(())
                }
            }
        };
        match (&runner.world.cluster, &self.resources) {
            (Some(cluster), _) => {
                read_cluster(args, cluster, &runner.set, &mut |objects, subresource| {
                    let work =
                        |it: &Value| renderer.evaluate_stored(it, subresource).map(|one| vec![one]);
                    parallel::in_order(objects, RESOURCES_PER_BATCH, work, |rendered| {
                        consume(Ok(rendered?))
                    })
                })
            }
            (None, Resources::Unparsed(documents)) => {
                let work = |unparsed: &Unparsed| {
                    Failure::gather(parallel::map(
                        &resources::parse(unparsed, &runner.world.catalog)?,
                        evaluate,
                    ))
                };
                parallel::in_order(documents, RESOURCES_PER_BATCH, work, &mut consume)
            }
            (None, Resources::Parsed(documents)) => {
                let work = |document: &Document| evaluate(document).map(|one| vec![one]);
                parallel::in_order(documents, RESOURCES_PER_BATCH, work, &mut consume)
            }
        }?;
        Failure::gather(unreadable)?;
        self.payloads.iter().try_for_each(|(payload, document)| {
            printer.add(renderer.evaluate_document(document, *payload)?)
        })
    }
}

fn split_resources(args: &Args, warnings: &mut Vec<Diagnostic>) -> Result<Vec<Unparsed>> {
    let depth = if args.recursive { Depth::Recursive } else { Depth::Flat };
    let split = |path: &PathBuf| {
        let place = Place::new(path);
        let documents = resources::unparsed(&place, depth)?;
        if place
            .manifests(Depth::Recursive)
            .is_ok_and(|all| place.manifests(depth).is_ok_and(|read| read != all))
        {
            warnings.push(
                Diagnostic::warning(format!("the subfolders of {place} are not read"))
                    .help("add --recursive"),
            );
        } else if documents.is_empty() {
            warnings.push(Diagnostic::warning(format!("found no resource in {place}")));
        }
        Ok(documents)
    };
    Ok(Failure::gather(args.resources.iter().map(split))?.into_iter().flatten().collect())
}

/// Takes objects, and the subresource that they were read from, if any.
type ConsumePage<'a> = dyn FnMut(&[Value], Option<&ApiResource>) -> Result<()> + 'a;

/// Hands `consume` the objects and subresources that a policy of `set` could match, a page at a time.
fn read_cluster(
    args: &Args,
    cluster: &RemoteCluster,
    set: &PolicySet,
    consume: &mut ConsumePage<'_>,
) -> Result<()> {
    let namespace = args.namespace.as_deref().unwrap_or_default();
    let in_scope = |resource: &ApiResource| match (resource.namespaced, args.cluster_wide_resources)
    {
        (true, true) | (false, false) => resource.can_be_in(namespace),
        (true, false) | (false, true) => true,
    };
    let is_wanted =
        |resource: &ApiResource| set.policies().any(|policy| policy.could_match(resource));
    let has_name =
        |object: &Value, name: &PathBuf| name.as_os_str() == object.str_at(&["metadata", "name"]);
    let mut unseen: Vec<&PathBuf> = args.resources.iter().collect();
    for resource in
        cluster.listable().iter().filter(|resource| in_scope(resource) && is_wanted(resource))
    {
        let mut subresources = cluster.subresources(resource);
        subresources.retain(|it| set.policies().any(|policy| names_subresource(policy, it)));
        let mut listing = cluster.list(
            resource,
            if resource.namespaced { namespace } else { "" },
            args.batch_size.get(),
        );
        loop {
            let mut page = match listing.next_page() {
                Ok(page) if page.is_empty() => break,
                Ok(page) => page,
                Err(cause) => {
                    let error =
                        Diagnostic::error(format!("cannot list {}: {cause}", resource.plural));
                    if !args.continue_on_error {
                        return Err(error.into());
                    }
                    error
                        .into_warning()
                        .help("--continue-on-error=false makes this an error")
                        .print();
                    break;
                }
            };
            page.retain(|object| {
                args.resources.is_empty()
                    || args.resources.iter().any(|name| has_name(object, name))
            });
            unseen.retain(|name| !page.iter().any(|object| has_name(object, name)));
            consume(&page, None)?;
            for subresource in &subresources {
                let read = page
                    .iter()
                    .filter_map(|it| cluster.subresource_of(it, subresource).transpose());
                consume(&read.collect::<Result<Vec<_>, _>>()?, Some(subresource))?;
            }
        }
    }
    Failure::check(unseen.iter().map(|name| {
        Diagnostic::error(format!("{} not found in cluster", name.display()))
            .help("with --cluster, --resource takes the name of an object of a kind that the policies match")
    }))
}
