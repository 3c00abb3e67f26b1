//! The flags that name inputs which are not Kubernetes resources.

use std::path::PathBuf;

use kanon_engine::Payload;
use kanon_value::Document;

use super::{Place, resources};
use crate::diagnostic::{Failure, Result};
use crate::headings::INPUT;

#[derive(clap::Args)]
pub struct PayloadOptions {
    /// JSON or YAML documents of any shape, for policies in JSON mode
    #[arg(long, value_name = "FILE", value_delimiter = ',', help_heading = INPUT)]
    json: Vec<PathBuf>,
    /// HTTP check requests, for policies in HTTP mode
    #[arg(long = "http-payload", value_name = "FILE", value_delimiter = ',', help_heading = INPUT)]
    http_payloads: Vec<PathBuf>,
    /// Envoy check requests, for policies in Envoy mode
    #[arg(long = "envoy-payload", value_name = "FILE", value_delimiter = ',', help_heading = INPUT)]
    envoy_payloads: Vec<PathBuf>,
}

impl PayloadOptions {
    /// What clap calls the flags.
    pub const IDS: [&str; 3] = ["json", "http_payloads", "envoy_payloads"];

    pub fn load(&self) -> Result<Vec<(Payload, Document)>> {
        let given = [
            (&self.json, Payload::Json),
            (&self.http_payloads, Payload::Http),
            (&self.envoy_payloads, Payload::Envoy),
        ];
        Failure::gather(given.into_iter().flat_map(|(paths, payload)| {
            paths.iter().map(move |path| Ok((payload, resources::payload(&Place::new(path))?)))
        }))
    }
}
