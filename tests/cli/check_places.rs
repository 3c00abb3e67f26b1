//! Each finding of `kanon check` is at the field that decided, or at the parent of a missing one.

use std::collections::BTreeSet;
use std::path::Path;

use crate::sandbox::{Sandbox, cel_policy, rule_policy};

/// The restricted level admits it. Each `#NAME` is a place to plant a field.
const POD_SPEC: &str = "\
spec:
  #pod
  securityContext: #pod-parent
    #pod-context
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  volumes:
  - {name: scratch, emptyDir: {}}
  #volume
  initContainers:
  - name: init
    image: init:1
    securityContext:
      #init-context
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
  containers:
  - name: first
    image: app:1
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
  - name: second
    image: app:1
    ports:
    - containerPort: 80
    #port
    securityContext: #context-parent
      #context
      allowPrivilegeEscalation: false # second
      capabilities: #capabilities-parent
        #capabilities
        drop: [ALL] # second
";

/// What to replace, and with what. The lines at fault end in `#!`, or are the `parent`'s.
const PLANTS: &[(&str, &str, &str)] = &[
    ("#pod\n", "hostNetwork: true #!\n", ""),
    ("#pod\n", "hostPID: true #!\nhostIPC: true #!\n", ""),
    ("#pod-context\n", "runAsUser: 0 #!\n", ""),
    (
        "#pod-context\n",
        "sysctls:\n- {name: net.ipv4.tcp_syncookies, value: '1'}\n- value: '1'\n  name: kernel.msgmax #!\n",
        "",
    ),
    ("#pod-context\n", "seLinuxOptions:\n  level: s0\n  type: spc_t #!\n", ""),
    ("#pod-context\n", "seLinuxOptions:\n  level: s0\n  user: root #!\n", ""),
    ("runAsNonRoot: true\n", "runAsNonRoot: false #!\n", ""),
    ("seccompProfile: {type: RuntimeDefault}\n", "seccompProfile:\n  type: Unconfined #!\n", ""),
    (
        "#volume\n",
        "- hostPath: {path: /} #!\n  name: root\n- nfs: {server: a, path: /} #!\n  name: share\n",
        "",
    ),
    ("#init-context\n", "privileged: true #!\n", ""),
    ("#init-context\n", "runAsNonRoot: false #!\n", ""),
    ("#port\n", "- containerPort: 81\n  hostPort: 81 #!\n", ""),
    ("#context\n", "privileged: true #!\n", ""),
    ("#context\n", "procMount: Unmasked #!\n", ""),
    ("#context\n", "runAsUser: 0 #!\n", ""),
    ("#context\n", "runAsNonRoot: false #!\n", ""),
    ("#context\n", "windowsOptions:\n  runAsUserName: a\n  hostProcess: true #!\n", ""),
    ("#context\n", "seLinuxOptions:\n  level: s0\n  role: sysadm_r #!\n", ""),
    ("#context\n", "seccompProfile:\n  type: Unconfined #!\n", ""),
    ("#capabilities\n", "add: [NET_BIND_SERVICE, SYS_ADMIN] #!\n", ""),
    ("allowPrivilegeEscalation: false # second\n", "allowPrivilegeEscalation: true #!\n", ""),
    ("drop: [ALL] # second\n", "drop: [NET_RAW] #!\n", ""),
    ("allowPrivilegeEscalation: false # second\n", "runAsGroup: 1\n", "#context-parent"),
    ("drop: [ALL] # second\n", "add: [NET_BIND_SERVICE]\n", "#capabilities-parent"),
    ("runAsNonRoot: true\n", "fsGroup: 1\n", "#pod-parent"),
];

const KINDS: [(&str, &str); 3] = [
    ("v1\nkind: Pod", ""),
    ("apps/v1\nkind: Deployment", "spec:\n  template:\n"),
    ("batch/v1\nkind: CronJob", "spec:\n  jobTemplate:\n    spec:\n      template:\n"),
];

fn indented(text: &str, depth: usize) -> String {
    text.lines().map(|line| format!("{}{line}\n", " ".repeat(depth))).collect()
}

fn planted() -> String {
    let mut manifests = Vec::new();
    for (old, new, parent) in PLANTS {
        let (before, after) = POD_SPEC.split_once(old).unwrap();
        let start = before.trim_end_matches(' ');
        let spec = format!("{start}{}{after}", indented(new, before.len() - start.len()));
        let spec = if parent.is_empty() { spec } else { spec.replace(parent, "#!") };
        for (kind, head) in KINDS {
            let spec = indented(&spec, 2 * head.lines().count());
            manifests.push(format!(
                "apiVersion: {kind}\nmetadata: {{name: n{}}}\n{head}{spec}",
                manifests.len()
            ));
        }
    }
    manifests.join("---\n")
}

/// The lines that have a finding must be those that are marked.
fn assert_exact(sandbox: Sandbox, policies: &str, manifests: &str) {
    let report = sandbox.with("m.yaml", manifests).check(&format!("m.yaml -p {policies}"));
    let found =
        report.list_at(&["findings"]).iter().map(|it| it.at(&["line"]).as_i64().unwrap() as usize);
    let marked = manifests.lines().zip(1..).filter(|it| it.0.ends_with("#!")).map(|it| it.1);
    let (found, marked) = (BTreeSet::from_iter(found), BTreeSet::from_iter(marked));
    let quote =
        |line: &usize| format!("{line}: {}", manifests.lines().nth(line - 1).unwrap().trim());
    let wrong = Vec::from_iter(found.symmetric_difference(&marked).map(quote));
    assert!(wrong.is_empty() && !marked.is_empty(), "{policies}: {wrong:#?}");
}

#[test]
fn a_pod_security_rule_points_at_each_offence() {
    let policy =
        rule_policy("Pod", "validate: {podSecurity: {level: restricted, version: latest}}");
    // The standard names each container that lacks the field.
    let manifests = planted().rsplitn(4, "---\n").last().unwrap().to_owned();
    assert_exact(Sandbox::new(&policy), "policy.yaml", &manifests);
}

#[test]
#[ignore = "needs KANON_CORPUS"]
fn the_librarys_pod_security_policies_point_at_each_planted_field() {
    let library = Path::new(&std::env::var("KANON_CORPUS").unwrap()).join("policies");
    for family in ["pod-security", "pod-security-cel", "pod-security-vpol"] {
        let folders = ["baseline", "restricted"]
            .map(|it| library.join(family).join(it).display().to_string());
        assert_exact(Sandbox::empty(), &folders.join(","), &planted());
    }
}

#[test]
fn patterns_conditions_and_cel_point_at_every_field_at_fault() {
    let manifest = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec:\n  containers:\n  - name: a\n    image: a:latest #!\n  \
        - name: b\n    image: b:1\n  - name: c\n    image: c:latest #!\n";
    let deny = |key: &str, operator: &str, value: &str| {
        format!(
            "deny: {{conditions: {{all: [{{key: \"{{{{ {key} }}}}\", operator: {operator}, value: {value}}}]}}}}"
        )
    };
    let classic = [
        "pattern: {spec: {containers: [{image: '!*:latest'}]}}".into(),
        "foreach: [{list: request.object.spec.containers, pattern: {image: '!*:latest'}}]".into(),
        format!("foreach: [{{list: request.object.spec.containers, {}}}]", deny("element.image", "Equals", "'*:latest'")),
        deny("request.object.spec.containers[].image", "AnyIn", "['*:latest']"),
        "cel: {expressions: [{expression: \"object.spec.containers.all(c, !c.image.endsWith('latest'))\"}]}".into(),
    ];
    let cel = [
        "object.spec.containers.all(c, c.name == 'x' || !c.image.endsWith('latest'))",
        "!object.spec.containers.exists(c, c.?image.orValue('').endsWith('latest'))",
        "object.spec.containers.map(c, c.?image.orValue('')).all(i, !i.endsWith('latest'))",
    ];
    let classic = classic.map(|it: String| rule_policy("Pod", &format!("validate: {{{it}}}")));
    for policy in classic.into_iter().chain(cel.map(cel_policy)) {
        println!("{policy}");
        assert_exact(Sandbox::new(&policy), "policy.yaml", manifest);
    }
}
