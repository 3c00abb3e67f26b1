use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, ToSocketAddrs};

use jiff::Timestamp;
use kanon_engine::Settings;

/// What JMESPath functions need when no policy is running.
#[derive(Default)]
pub struct SystemHost(Settings);

impl kanon_jmespath::Host for SystemHost {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn random_seed(&self) -> u64 {
        random_seed()
    }

    fn default_registry(&self) -> &str {
        &self.0.default_registry
    }

    fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, String> {
        resolve(name)
    }
}

pub(super) fn resolve(name: &str) -> Result<Vec<IpAddr>, String> {
    let addresses =
        (name, 0).to_socket_addrs().map_err(|error| format!("lookup {name}: {error}"))?;
    Ok(addresses.map(|address| address.ip()).collect())
}

/// The standard library keys its hasher from the operating system's random source.
pub(super) fn random_seed() -> u64 {
    RandomState::new().hash_one(())
}
