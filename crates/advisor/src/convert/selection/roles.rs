//! A filter's `roles` and `clusterRoles`, which CEL has to read from the bindings.

use kanon_value::Str;

use crate::convert::cel::{self, Cel, Relation, TRUE, all, any, call_with, choice, raw};

fn bindings(plural: &str, namespace: Cel) -> Cel {
    let [api_version, plural] = ["rbac.authorization.k8s.io/v1", plural].map(cel::string);
    call_with("resource.List", [api_version, plural, namespace]).dynamic().then(raw(".items"))
}

/// Whether the user has one of `roles` and one of `cluster_roles`, of those lists that are not empty.
pub fn are_held(roles: &[Str], cluster_roles: &[Str], username: &Cel, groups: &Cel) -> Cel {
    let (kind, name) = (raw("subject.kind"), raw("subject.name"));
    let account = cel::sum([
        cel::string("system:serviceaccount:"),
        raw("subject.?namespace.orValue(binding.metadata.?namespace.orValue(''))"),
        cel::string(":"),
        name.clone(),
    ]);
    let holder = choice(kind.equals("ServiceAccount"), account, name.clone());
    let is_user = choice(
        kind.equals("Group"),
        name.is_in(groups),
        holder.compare(Relation::Equal, username.clone()),
    );
    let grants = |bindings: Cel, role_kind: &str, names: &[&str]| {
        let is_named = any(names.iter().map(|name| raw("binding.roleRef.name").equals(name)));
        let is_bound = raw("binding.?subjects.orValue([])").exists("subject", is_user.clone());
        bindings.exists(
            "binding",
            all([raw("binding.roleRef.kind").equals(role_kind), is_named, is_bound]),
        )
    };
    let has_role = roles.iter().filter_map(|role| role.split_once(':')).map(|(namespace, name)| {
        grants(bindings("rolebindings", cel::string(namespace)), "Role", &[name])
    });
    let namespace = raw("request.?namespace.orValue('')");
    let local =
        choice(namespace.equals(""), raw("[]"), bindings("rolebindings", raw("request.namespace")));
    let everywhere = cel::sum([bindings("clusterrolebindings", cel::string("")), local]);
    let names = Vec::from_iter(cluster_roles.iter().map(Str::as_str));
    all([
        if roles.is_empty() { TRUE } else { any(has_role) },
        if names.is_empty() { TRUE } else { grants(everywhere, "ClusterRole", &names) },
    ])
}
