//! Finds the line of a base, patch or template that a rendered field came from.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use kanon_advisor::address::Address;
use kanon_engine::ObjectName;
use kanon_value::{Budget, Document, FieldPath, Segment, Source, Value, re2};

use super::helm::Chart;
use super::kustomization::{Kustomization, Role};
use super::kustomize::Overlay;
use super::{File, Object, template};
use crate::diagnostic::Location;

/// The fields of an object that a kustomization's own settings change, each with that setting.
const SET_BY: [(&str, &str); 4] = [
    ("image", "images"),
    ("replicas", "replicas"),
    ("namespace", "namespace"),
    ("namespace", "targetNamespace"),
];

pub(super) enum Origin {
    /// The objects are as they were written.
    Files,
    Kustomize(Overlay, OnceLock<Sources>),
    Helm(Chart),
}

/// An overlay's files, parsed.
pub(super) struct Sources {
    bases: Vec<(File, Vec<Document>)>,
    patches: Vec<Patch>,
}

struct Patch {
    /// A part of an object, or a list of JSON Patch operations.
    document: Document,
    target: Value,
    layer: Arc<Kustomization>,
    /// The field of its kustomization, if it is written there.
    within: Option<FieldPath>,
}

/// How well a file accounts for a field: how far down it has it, and whether with the same value.
type Fit = (usize, bool);

impl Origin {
    pub fn locate(&self, object: &Object, field: &Address) -> Location {
        let Object { document, written_in } = object;
        let rendered = || Location::deferred(document, field.nearest_in(&document.value));
        let written = match self {
            Self::Files => None,
            Self::Kustomize(overlay, sources) => {
                sources.get_or_init(|| Sources::read(overlay)).locate(overlay, object, field)
            }
            Self::Helm(chart) => {
                let template = written_in
                    .as_deref()
                    .and_then(|it| template::locate(chart, it, document, field));
                template.or_else(|| Some(Location::of(&chart.document, &FieldPath::of(&["name"]))))
            }
        };
        let location = written.unwrap_or_else(rendered);
        // A document without a kind may be the rest of a Secret, after a stray `---`.
        let may_be_secret = matches!(document.value.str_at(&["kind"]), "Secret" | "");
        if may_be_secret { location.unquoted() } else { location }
    }
}

impl Sources {
    fn read(overlay: &Overlay) -> Self {
        let listed =
            overlay.tree.iter().flat_map(|it| it.files()).filter(|it| it.0 == Role::Resource);
        let files =
            listed.map(|it| it.1).chain(overlay.resources.iter().filter(|it| it.path.is_file()));
        let items = |file: &File| {
            file.place.documents().unwrap_or_default().iter().flat_map(Document::items).collect()
        };
        let bases = files.map(|file| (file.clone(), items(file))).collect();
        Self { bases, patches: overlay.tree.iter().flat_map(patches_of).collect() }
    }

    fn locate(&self, overlay: &Overlay, object: &Object, field: &Address) -> Option<Location> {
        let rendered = &object.document.value;
        let [kind, name] = [rendered.str_at(&["kind"]), rendered.str_at(&["metadata", "name"])];
        let path = object.written_in.as_deref();
        let of_file =
            self.bases.iter().filter(|it| Some(it.0.path.as_path()) == path).flat_map(|it| &it.1);
        // An overlay may have added a prefix or a suffix.
        let base = of_file.filter(|it| it.value.str_at(&["kind"]) == kind).max_by_key(|it| {
            let own = it.value.str_at(&["metadata", "name"]);
            (name.contains(own), own.len())
        });
        let Some(base) = base else { return generator_of(overlay, path) };
        let value = field.value_in(rendered);
        let in_base = field.nearest_in(&base.value);
        let mut best = (fit(field, &base.value, value), Location::of(base, &in_base));
        let names = [name, base.value.str_at(&["metadata", "name"])];
        let mut patches = Vec::from_iter(self.patches.iter().filter(|it| it.is_for(kind, names)));
        patches.sort_by_key(|it| !it.is_of_branch(rendered));
        for patch in patches {
            if let Some((fit, path)) = patch.fit(field, rendered).filter(|it| it.0 > best.0) {
                best = (fit, patch.locate(&path));
            }
        }
        let setting = value
            .filter(|_| !best.0.1)
            .and_then(|it| setting_of(overlay, &field.nearest_in(rendered), it));
        Some(setting.unwrap_or(best.1))
    }
}

/// The setting of a kustomization that may have put `value` in `field`.
fn setting_of(overlay: &Overlay, field: &FieldPath, value: &Value) -> Option<Location> {
    let key = field.segments().last()?.to_string();
    let settings = SET_BY.iter().filter(|it| it.0 == key).map(|it| it.1);
    settings.chain(value.is_scalar().then_some("replacements")).find_map(|setting| {
        let layer =
            &overlay.tree.iter().find(|it| it.document.value.get(setting).is_some())?.document;
        let names = |entry: &Value| {
            entry
                .get("newName")
                .or(entry.get("name"))
                .and_then(Value::as_str)
                .is_some_and(|it| value.str_at(&[]).starts_with(it))
        };
        let entry = layer.value.list_at(&[setting]).iter().position(names);
        Some(Location::of(
            layer,
            &entry.into_iter().fold(FieldPath::of(&[setting]), |it, index| it.join(index)),
        ))
    })
}

/// For an object that no file holds, such as a generated ConfigMap or one of a remote base.
fn generator_of(overlay: &Overlay, path: Option<&Path>) -> Option<Location> {
    let own = overlay
        .tree
        .iter()
        .rfind(|it| Some(it.folder.path.as_path()) == path.and_then(Path::parent));
    let layer = &own.or(overlay.tree.first())?.document;
    let keys = ["configMapGenerator", "secretGenerator", "helmCharts", "generators"];
    let key = keys.into_iter().find(|it| own.is_some() && layer.value.get(it).is_some());
    Some(Location::of(layer, &FieldPath::of(&[key.unwrap_or("resources")])))
}

fn fit(field: &Address, written: &Value, value: Option<&Value>) -> Fit {
    (
        field.nearest_in(written).segments().len(),
        value.is_some() && field.value_in(written) == value,
    )
}

fn patches_of(layer: &Arc<Kustomization>) -> Vec<Patch> {
    let mut patches = Vec::new();
    for list in ["patches", "patchesStrategicMerge", "patchesJson6902"] {
        for (index, entry) in layer.document.value.list_at(&[list]).iter().enumerate() {
            let field = FieldPath::of(&[list]).join(index);
            let (text, field) = match entry.get("patch") {
                Some(text) => (text.str_at(&[]), field.join("patch")),
                None => (entry.get("path").unwrap_or(entry).str_at(&[]), field),
            };
            let is_inline = entry.get("patch").is_some() || text.contains('\n');
            let source = if is_inline {
                Source::new("", text).ok()
            } else {
                layer.folder.place.join(text).source().ok()
            };
            let documents = source.iter().flat_map(Source::documents).flatten();
            patches.extend(documents.map(|document| Patch {
                document,
                target: entry.at(&["target"]).clone(),
                layer: layer.clone(),
                within: is_inline.then(|| field.clone()),
            }));
        }
    }
    patches
}

impl Patch {
    /// An overlay may include one base twice, under different names or in different namespaces.
    fn is_of_branch(&self, rendered: &Value) -> bool {
        let (own, ObjectName { namespace, name }) =
            (&self.layer.document.value, ObjectName::of(rendered));
        own.get("namespace").is_none_or(|it| it.as_str() == Some(&namespace))
            && ["namePrefix", "nameSuffix"].iter().all(|it| name.contains(own.str_at(&[it])))
    }

    fn is_for(&self, kind: &str, names: [&str; 2]) -> bool {
        let own = &self.document.value;
        if self.target.is_null() {
            let name = own.str_at(&["metadata", "name"]);
            return own.str_at(&["kind"]) == kind
                && names[0].contains(name)
                && name.contains(names[1]);
        }
        let selects = |key: &str, text: &str| match self.target.str_at(&[key]) {
            "" => true,
            pattern => re2::compile(&format!("^(?:{pattern})$"))
                .is_ok_and(|it| it.is_match(text, &Budget::default()) == Ok(true)),
        };
        selects("kind", kind) && names.iter().any(|name| selects("name", name))
    }

    /// With the nearest field of the patch.
    fn fit(&self, field: &Address, rendered: &Value) -> Option<(Fit, FieldPath)> {
        let (own, value) = (&self.document.value, field.value_in(rendered));
        let Some(operations) = own.as_list() else {
            let removes = |path: &FieldPath| own.resolve(path).is_some_and(Value::is_null);
            let (path, (depth, is_same)) = (field.nearest_in(own), fit(field, own, value));
            let fit =
                if removes(&path) { (field.depth(), value.is_none()) } else { (depth, is_same) };
            return Some((fit, path));
        };
        let reached = field.nearest_in(rendered);
        let of_operation = |(index, operation): (usize, &Value)| {
            let at = FieldPath::root().join(index);
            let pointer = operation.str_at(&["path"]);
            let steps = Vec::from_iter(
                pointer.split('/').skip(1).map(|it| it.replace("~1", "/").replace("~0", "~")),
            );
            let follows =
                |(step, segment): (&String, &Segment)| *step == segment.to_string() || step == "-";
            if !steps.iter().zip(reached.segments()).all(follows) {
                return None;
            }
            if operation.str_at(&["op"]) == "remove" {
                let is_it = steps.len() == reached.segments().len() + 1
                    && field.has_key_at(steps.len() - 1, steps.last()?);
                return is_it.then(|| ((field.depth(), true), at.join("path")));
            }
            let (rest, added) = (field.below(steps.len()), operation.get("value")?);
            let place =
                FieldPath::from_iter(reached.segments().get(..steps.len())?.iter().cloned());
            let is_other_item = added
                .get("name")
                .is_some_and(|it| rendered.resolve(&place.join("name")) != Some(it));
            let (depth, is_same) = fit(&rest, added, value);
            let path = at.join("value").concat(&rest.nearest_in(added));
            (!is_other_item).then_some(((steps.len() + depth, is_same), path))
        };
        operations.iter().enumerate().filter_map(of_operation).max_by_key(|it| it.0)
    }

    fn locate(&self, path: &FieldPath) -> Location {
        let Some(field) = &self.within else { return Location::of(&self.document, path) };
        let layer = &self.layer.document;
        // The patch's lines are the kustomization's, indented.
        let mut own = self.document.source().text().lines().map(str::trim);
        let before = Vec::from_iter(own.by_ref().take(self.document.position(path).line - 1));
        let line = own.next().unwrap_or_default();
        let lines = lines_of(layer.source(), layer.span(field).start);
        let mut same = lines.filter(|(_, text)| *text == line);
        match same.nth(before.iter().filter(|it| **it == line).count()) {
            Some((start, _)) => Location::within(layer, start..start + line.len()),
            None => Location::of(layer, field),
        }
    }
}

/// Each line from an offset on, trimmed, with where it then starts.
pub(super) fn lines_of(source: &Source, mut offset: usize) -> impl Iterator<Item = (usize, &str)> {
    source.text().get(offset..).unwrap_or_default().split_inclusive('\n').map(move |line| {
        offset += line.len();
        (offset - line.trim_start().len(), line.trim())
    })
}
