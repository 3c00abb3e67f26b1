//! Files that stand in for a cluster and a registry.

use kanon_value::{Map, Value};

use super::{Fields, Place, resources};
use crate::diagnostic::{Location, Result};

/// A Context file: what CEL policies find when they look something up.
#[derive(Default)]
pub struct Context {
    pub resources: Vec<Value>,
    pub images: Vec<Value>,
}

impl Context {
    pub fn load(place: &Place) -> Result<Self> {
        let Some(document) = place.document()? else { return Ok(Self::default()) };
        Fields::of(&document, |file| {
            file.expect_kind("Context");
            let spec = file.record("spec", |spec| Self {
                resources: spec.manifests("resources"),
                images: spec.records("images", |image| {
                    let mut data = Map::from_iter([("image", image.required_text("image"))]);
                    for name in ["resolvedImage", "registry", "repository"] {
                        data.insert(name, image.text(name));
                    }
                    for name in ["tag", "digest", "imageIndex", "manifest", "config"] {
                        data.insert(name, image.value(name));
                    }
                    data.retain(|_, value| !value.is_null());
                    data.into()
                }),
            });
            spec.unwrap_or_default()
        })
    }
}

/// A ClusterResource file: what the cluster holds during a test.
#[derive(Default)]
pub struct ClusterResources {
    pub crds: Vec<Value>,
    pub resources: Vec<Value>,
}

impl ClusterResources {
    /// The paths of CRDs are relative to `test_file`.
    pub fn load(place: &Place, test_file: &Place) -> Result<Self> {
        let Some(document) = place.document()? else { return Ok(Self::default()) };
        let spec = Fields::of(&document, |file| {
            file.expect_kind("ClusterResource");
            file.record("spec", |spec| (spec.all_written("crds"), spec.manifests("resources")))
        })?;
        let (paths, resources) = spec.unwrap_or_default();
        let mut crds = Vec::new();
        for path in paths {
            let loaded = resources::crds(&test_file.sibling(&path.text));
            crds.extend(
                loaded.map_err(|failure| failure.or_at(|| Location::of(&document, &path.path)))?,
            );
        }
        Ok(Self { crds, resources })
    }
}
