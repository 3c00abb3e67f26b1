//! Reads the user's files, remembering where everything came from.

mod admission;
mod context;
mod fields;
mod git;
mod history;
mod payloads;
mod place;
mod policies;
pub mod repository;
pub mod resources;
pub mod settings;
mod sources;
mod user_info;
pub mod values;
mod world;

pub use admission::{AdmissionOptions, ClusterOptions, Surroundings, installed_policies};
pub use context::{ClusterResources, Context};
pub use fields::{Fields, Written, old_schema_notice};
pub use git::{Checkout, GitOptions, is_url};
pub use history::{
    HistoryOptions, OpenHistory, TimeRange, describe_gap, describe_period, pod_logs, sources,
};
pub use payloads::PayloadOptions;
pub use place::{Depth, Place, STDIN_NAME, Unparsed};
pub use policies::{Policies, check_controllers, locate_policy};
pub use repository::FolderOptions;
pub use sources::{ClusterFlag, Loaded, Sources, duration, load_policies};
pub use user_info::user_info;
pub use world::{Kubeconfig, WorldOptions};
