//! Headings in `--help`.

pub const CLUSTER: &str = "Cluster";
pub const DECISIONS: &str = "Decisions";
pub const FOLDERS: &str = "Folders";
pub const INPUT: &str = "Input";
pub const REQUEST: &str = "Request";
