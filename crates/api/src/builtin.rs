//! The resources that are known without asking a cluster: Kubernetes' own, and kanon's.

use std::sync::LazyLock;

use kanon_value::Str;

use crate::crd;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resource {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
    pub short_names: Vec<&'static str>,
    pub subresources: Vec<Subresource>,
}

/// A subresource, with the kind of object that requests to it carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subresource {
    pub name: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
}

impl Resource {
    pub fn api_version(&self) -> String {
        if self.group.is_empty() {
            self.version.into()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }

    /// Reads a line of `tables/resources.txt`, which describes its own format.
    fn parse(line: &'static str) -> Option<Self> {
        let mut words = line.split(' ');
        let (group, version) = group_and_version(words.next()?);
        let (kind, plural, namespaced) =
            (words.next()?, words.next()?, words.next()? == "namespaced");
        let short_names = words.clone().filter(|word| !word.starts_with('/')).collect();
        let subresources = words.filter_map(Subresource::parse).collect();
        Some(Self { group, version, kind, plural, namespaced, short_names, subresources })
    }

    fn is_in(&self, api_version: &str) -> bool {
        api_version.is_empty() || group_and_version(api_version) == (self.group, self.version)
    }
}

impl Subresource {
    fn parse(word: &'static str) -> Option<Self> {
        let (name, carried) = word.strip_prefix('/')?.split_once('=')?;
        let (api_version, kind) = carried.split_once(':')?;
        let (group, version) = group_and_version(api_version);
        Some(Self { name, group, version, kind })
    }
}

pub fn group_and_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// Every version of every resource, alpha and beta ones included. Preferred versions come first.
pub fn resources() -> &'static [Resource] {
    static RESOURCES: LazyLock<Vec<Resource>> = LazyLock::new(|| {
        let lines =
            include_str!("../tables/resources.txt").lines().filter(|line| !line.starts_with('#'));
        lines.filter_map(Resource::parse).chain(crd::resources()).collect()
    });
    &RESOURCES
}

/// An empty `api_version` gives the preferred one.
pub fn by_kind(api_version: &str, kind: &str) -> Option<&'static Resource> {
    resources().iter().find(|resource| resource.kind == kind && resource.is_in(api_version))
}

/// The resource that kubectl takes `name` for: a plural, kind or short name in any case, perhaps
/// followed by a dot and the group.
pub fn by_name(name: &str) -> Option<&'static Resource> {
    let (name, group) =
        name.split_once('.').map_or((name, None), |(name, group)| (name, Some(group)));
    resources().iter().filter(|resource| group.is_none_or(|group| group == resource.group)).find(
        |resource| {
            [resource.plural, resource.kind]
                .iter()
                .chain(&resource.short_names)
                .any(|own| own.eq_ignore_ascii_case(name))
        },
    )
}

/// The plurals that a CRD may give `kind`, the likeliest first.
pub fn possible_plurals(kind: &str) -> Vec<Str> {
    const ENDINGS: [(&str, &str); 9] = [
        ("y", "ies"),
        ("ex", "ices"),
        ("ix", "ices"),
        ("is", "es"),
        ("us", "i"),
        ("um", "a"),
        ("on", "a"),
        ("f", "ves"),
        ("fe", "ves"),
    ];
    let singular = kind.to_lowercase();
    let with = |(old, new): (&str, &str)| Some([singular.strip_suffix(old)?, new].concat().into());
    let usual = match singular.as_bytes() {
        [.., b'a' | b'e' | b'o' | b'u', b'y'] => ("", "s"),
        [.., b'y'] => ("y", "ies"),
        [.., b's' | b'x' | b'z'] | [.., b'c' | b's', b'h'] => ("", "es"),
        _ => ("", "s"),
    };
    let others = [("", "s"), ("", "es"), ("", "")].into_iter().chain(ENDINGS);
    [usual].into_iter().chain(others.filter(|it| *it != usual)).filter_map(with).collect()
}

/// The likeliest plural of a kind that cannot be looked up.
pub fn guess_plural(kind: &str) -> Str {
    possible_plurals(kind).into_iter().next().unwrap_or_default()
}
