//! Finding the images in an object.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use kanon_api::PodController;
use kanon_api::classic::ImageExtractor;
use kanon_value::{Budget, FieldPath, ImageReference, Map, Segment, Str, Value};

use crate::Settings;
use crate::classic::{Compiler, Query, QueryInput, Scope};
use crate::evaluation::Run;

/// What finding an image takes, and making its variable.
const IMAGE_BYTES: usize = 1024;
const IMAGE_STEPS: usize = 128;

/// One image, and where it is.
#[derive(Clone, Debug)]
pub(crate) struct FoundImage {
    group: Str,
    key: Str,
    pub path: FieldPath,
    /// It always has a registry.
    pub image: ImageReference,
    shows_registry: bool,
    pub pull_secrets: Vec<Str>,
}

impl FoundImage {
    fn repository(&self) -> Str {
        if self.shows_registry { self.image.repository() } else { self.image.path.clone() }
    }

    fn with_tag(&self) -> Str {
        format!("{}:{}", self.repository(), self.image.tag).into()
    }

    pub fn with_digest(&self, digest: &str) -> Str {
        format!("{}@{digest}", self.repository()).into()
    }

    /// What policies match and messages show. It has no tag if it has a digest.
    pub fn name(&self) -> Str {
        if self.is_pinned() { self.with_digest(&self.image.digest) } else { self.with_tag() }
    }

    pub fn is_pinned(&self) -> bool {
        !self.image.digest.is_empty()
    }

    /// Adds `digest` to this image in `object`.
    pub fn pin(&self, object: &mut Value, digest: &str) {
        if let Some(field) = object.resolve_mut(&self.path) {
            *field = format!("{}@{digest}", self.with_tag()).into();
        }
    }

    /// The `image` variable.
    pub fn fields(&self) -> Map {
        let image = &self.image;
        Map::from_iter([
            ("digest", image.digest.clone()),
            ("name", image.name.clone()),
            ("path", image.path.clone()),
            ("reference", self.name()),
            ("referenceWithTag", self.with_tag()),
            ("registry", if self.shows_registry { image.registry.clone() } else { Str::default() }),
            ("tag", image.tag.clone()),
        ])
    }
}

#[derive(Debug)]
struct Extractor {
    group: Str,
    /// The keys down to the maps that hold an image; `*` is every item.
    steps: Vec<Str>,
    field: Str,
    /// The field that names each image, if its JSON pointer does not.
    key: Str,
    transform: Option<Query>,
}

/// A rule's `imageExtractors`. Kinds that it does not name have the built-in ones.
#[derive(Debug, Default)]
pub(crate) struct Extractors(BTreeMap<Str, Vec<Extractor>>);

fn built_in(kind: &str) -> &'static [Extractor] {
    fn below(template: &[&str]) -> [Extractor; 3] {
        ["initContainers", "containers", "ephemeralContainers"].map(|list| Extractor {
            group: list.into(),
            steps: template.iter().chain(&["spec", list, "*"]).copied().map(Str::from).collect(),
            field: "image".into(),
            key: "name".into(),
            transform: None,
        })
    }
    static BY_KIND: LazyLock<Vec<(&str, [Extractor; 3])>> = LazyLock::new(|| {
        let controllers = PodController::ALL.iter().map(|it| (it.kind, below(it.template)));
        [("Pod", below(&[]))].into_iter().chain(controllers).collect()
    });
    BY_KIND.iter().find(|(known, _)| *known == kind).map_or(&[], |(_, extractors)| extractors)
}

impl Extractors {
    pub(super) fn compile(
        source: &BTreeMap<Str, Vec<ImageExtractor>>,
        path: &FieldPath,
        compiler: &mut Compiler,
    ) -> Self {
        let of_kind = |(kind, extractors): (&Str, &Vec<ImageExtractor>)| {
            let path = path.join(kind.clone());
            if extractors.is_empty() {
                compiler.error(&path, format!("no extractors found for {kind}"));
            }
            let numbered = extractors.iter().enumerate();
            (
                kind.clone(),
                numbered
                    .map(|(index, one)| Extractor::compile(one, &path.join(index), compiler))
                    .collect(),
            )
        };
        Self(source.iter().map(of_kind).collect())
    }

    /// The `images` variable.
    pub fn variable(
        &self,
        kind: &str,
        object: &Value,
        settings: &Settings,
        budget: &Budget<'_>,
    ) -> Result<Value, String> {
        let (mut groups, all) =
            (Value::empty_map(), self.search(kind, object, settings, None, budget)?);
        for (index, found) in all.into_iter().enumerate() {
            // Adding an entry moves those after it.
            budget.spend(index / 16).map_err(|exhausted| exhausted.to_string())?;
            let mut fields = found.fields();
            fields.retain(|_, value| value.as_str() != Some(""));
            fields.insert("jsonPointer", found.path.pointer());
            let secrets = (!found.pull_secrets.is_empty())
                .then(|| found.pull_secrets.iter().cloned().collect::<Value>());
            fields.insert("imagePullSecrets", secrets);
            groups.set_at(&[&found.group, &found.key], fields);
        }
        Ok(groups)
    }

    /// Images that share a name are all found. Only an extractor with `jmesPath` needs `scope`.
    pub fn find(&self, run: &Run<'_>, scope: Option<Scope<'_>>) -> Result<Vec<FoundImage>, String> {
        self.search(run.type_of(run.object).1, run.object, run.settings, scope, run.budget)
    }

    fn search(
        &self,
        kind: &str,
        object: &Value,
        settings: &Settings,
        scope: Option<Scope<'_>>,
        budget: &Budget<'_>,
    ) -> Result<Vec<FoundImage>, String> {
        let mut search = ImageSearch {
            settings,
            budget,
            scope,
            path: FieldPath::root(),
            pull_secrets: Vec::new(),
            found: Vec::new(),
        };
        for extractor in self.0.get(kind).map_or_else(|| built_in(kind), Vec::as_slice) {
            search.walk(extractor, &extractor.steps, object)?;
        }
        Ok(search.found)
    }
}

impl Extractor {
    fn compile(source: &ImageExtractor, path: &FieldPath, compiler: &mut Compiler) -> Self {
        let mut steps: Vec<Str> = source
            .path
            .split('/')
            .map(str::trim)
            .filter(|step| !step.is_empty())
            .map(Str::from)
            .collect();
        let field = if source.value.is_empty() {
            steps.pop().unwrap_or_default()
        } else {
            source.value.clone()
        };
        if field.is_empty() {
            compiler.error(&path.join("path"), "the path names no field");
        }
        let known = steps.iter().chain([&field]).map(Str::as_str).take_while(|step| *step != "*");
        compiler.reads.note_object_field(&known.collect::<Vec<_>>());
        Self {
            group: if source.name.is_empty() { "custom".into() } else { source.name.clone() },
            steps,
            field,
            key: source.key.clone(),
            transform: (!source.jmes_path.is_empty()).then(|| {
                compiler.query(&source.jmes_path, QueryInput::Value, &path.join("jmesPath"))
            }),
        }
    }
}

struct ImageSearch<'a> {
    budget: &'a Budget<'a>,
    settings: &'a Settings,
    scope: Option<Scope<'a>>,
    path: FieldPath,
    /// Those of the maps on the way down.
    pull_secrets: Vec<Str>,
    found: Vec<FoundImage>,
}

impl ImageSearch<'_> {
    fn walk(&mut self, extractor: &Extractor, steps: &[Str], value: &Value) -> Result<(), String> {
        let steps_here = 4 + value.list_at(&["imagePullSecrets"]).len();
        self.budget.spend(steps_here).map_err(|exhausted| exhausted.to_string())?;
        let inherited = self.pull_secrets.len();
        let secrets = value
            .list_at(&["imagePullSecrets"])
            .iter()
            .filter_map(|secret| secret.get("name")?.as_str());
        self.pull_secrets.extend(secrets.map(Str::from));
        let (step, rest) =
            steps.split_first().map_or((None, steps), |(step, rest)| (Some(step.as_str()), rest));
        let mut enter = |segment: Segment, child: &Value| {
            self.path.push(segment);
            let walked = self.walk(extractor, rest, child);
            self.path.pop();
            walked
        };
        match (step, value) {
            (_, Value::Null) => {}
            (Some("*"), Value::List(items)) => {
                items.iter().enumerate().try_for_each(|(index, item)| enter(index.into(), item))?
            }
            (Some("*"), Value::Map(map)) => {
                map.iter().try_for_each(|(key, child)| enter(key.clone().into(), child))?
            }
            (Some("*"), _) => return Err("invalid type".into()),
            (Some(key), Value::Map(_)) => enter(key.into(), value.at(&[key]))?,
            (None, Value::Map(_)) => self.read(extractor, value)?,
            _ => return Err("invalid image config".into()),
        }
        self.pull_secrets.truncate(inherited);
        Ok(())
    }

    fn read(&mut self, extractor: &Extractor, holder: &Value) -> Result<(), String> {
        let path = self.path.join(extractor.field.clone());
        let key = match extractor.key.as_str() {
            "" => path.pointer().into(),
            field => holder.at(&[field]).as_str().ok_or("invalid key")?.into(),
        };
        let mut text = holder.at(&[&extractor.field]).clone();
        if text.as_str().is_none_or(|text| text.trim().is_empty()) {
            return Ok(());
        }
        if let Some((query, scope)) = extractor.transform.as_ref().zip(self.scope) {
            text = query
                .apply(&text, scope)
                .map_err(|fault| format!("failed to apply jmespath {}: {fault}", query.source()))?;
        }
        let text = text
            .as_str()
            .ok_or_else(|| format!("jmespath must produce a string, but produced {text}"))?;
        let bytes = IMAGE_BYTES + 4 * text.len() + 2 * size_of_val(self.pull_secrets.as_slice());
        self.budget.hold(bytes).and(self.budget.spend(IMAGE_STEPS)).map_err(|it| it.to_string())?;
        let Settings { default_registry, default_registry_mutation: mutation, .. } = self.settings;
        let image = ImageReference::parse(text, default_registry).map_err(|error| {
            let settings = format!(
                "defaultRegistry: {default_registry}, enableDefaultRegistryMutation: {mutation}"
            );
            format!("invalid image '{text}' (bad image: {}, {settings}: {error})", error.image)
        })?;
        let (group, pull_secrets) = (extractor.group.clone(), self.pull_secrets.clone());
        self.found.push(FoundImage {
            group,
            key,
            path,
            shows_registry: *mutation || !image.uses_default_registry,
            image,
            pull_secrets,
        });
        Ok(())
    }
}
