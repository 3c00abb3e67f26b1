#!/usr/bin/env python3
"""What recording decisions costs, and how fast they are read. Run it under `with-cluster`.

decisions.py KANON [cpu] [replay] [corpus] [query]
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import policies
import reviews
import webhooks
import yaml
from control_plane import Api, Json, create_namespace, kubectl, wait_for
from release import ADMISSION, Engine, Release, Roles
from webhooks import Client

ROOT = Path(__file__).resolve().parents[2]
LIBRARY = Path(os.environ["KANON_CORPUS"], "policies")
PROGRAMS = max(Path("/usr/lib/postgresql").glob("*/bin"))
URL = "postgres://postgres@127.0.0.1/postgres"
KEEP_ALL = [f"--decisionDatabase={URL}", "--decisionKeep=all"]
ROUNDS, SECONDS, CONNECTIONS = 5, 5, 2
ROWS, DAYS, CORPUS_REQUESTS = 10_000_000, 30, 10_000


def sql(statement: str) -> str:
    return subprocess.run(["psql", URL, "-qAtc", statement], stdout=subprocess.PIPE, text=True, check=True).stdout


@contextmanager
def database() -> Iterator[None]:
    """With PostgreSQL's default settings."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        control = [str(PROGRAMS / "pg_ctl"), "--silent", f"--pgdata={folder}/data"]
        for action in (["init", "-o", "-E UTF8"], ["start", f"--log={folder}/log", "-o", f"-k {folder}"]):
            subprocess.run(control + action, user="postgres", cwd="/", capture_output=True, check=True)
        try:
            yield
        finally:
            subprocess.run([*control, "stop", "--mode=immediate"], user="postgres", cwd="/", check=True)


class Bench:
    def __init__(self, binary: Path) -> None:
        self.binary = binary
        self.requests = [it for it in reviews.mix() if it["name"].startswith("good-pod")]
        self.release = Release(Engine(ROOT / "charts/kanon", binary), Path(os.environ["CLUSTER_DIR"], "logs"))
        self.pod_security = list(map(policies.enforced, policies.pod_security(LIBRARY)))

    @contextmanager
    def serving(self, flags: list[str]) -> Iterator[Roles]:
        with self.release.running([ADMISSION], {ADMISSION: flags}) as roles:
            wait_for("readiness", Client().is_ready, 120)
            wait_for("the webhooks", lambda: bool(webhooks.calls_for(self.requests)), 120)
            yield roles

    def load(self, flags: list[str]) -> tuple[float, float]:
        """The milliseconds of CPU for an admitted Pod, and the share that the store had no room for."""
        with self.serving(flags) as roles:
            verdicts = {call: Client().ask(call) for call in webhooks.calls_for(self.requests)}
            webhooks.load(verdicts, CONNECTIONS, 1)
            before = roles.cpu_seconds()
            sent = webhooks.load(verdicts, CONNECTIONS, SECONDS)["sent"]
            time.sleep(1)
            cpu_ms = 1000 * (roles.cpu_seconds() - before) / sent
            roles[ADMISSION].child.terminate()
            roles[ADMISSION].child.wait()
        gaps = "WITH taken AS (DELETE FROM kanon_gaps RETURNING count) SELECT coalesce(sum(count), 0) FROM taken"
        dropped = int(sql(gaps)) / sent if flags == KEEP_ALL else 0
        print(f"  {sent // SECONDS} a second, {cpu_ms:.4f} ms each, {dropped:.1%} dropped: {flags}", file=sys.stderr)
        return cpu_ms, dropped

    def cpu(self) -> None:
        modes = {"no record": ["--decisionLog=false"], "the default": [], "keeping everything": KEEP_ALL}
        with database(), policies.installed(self.pod_security):
            rounds = [{name: self.load(flags) for name, flags in modes.items()} for _ in range(ROUNDS)]
        plain = statistics.median(it["no record"][0] for it in rounds)
        # All that is added is charged to the requests that were stored.
        medians = {
            name: plain + statistics.median((it[name][0] - plain) / (1 - it[name][1]) for it in rounds)
            for name in modes
        }
        for name, cpu_ms in medians.items():
            print(f"{name}: {cpu_ms:.3f} ms of CPU for an admitted Pod, {cpu_ms / plain - 1:+.1%}")

    def kanon(self, *args: str) -> tuple[str, float, float]:
        """On one thread: its output, and the seconds that it took on the clock and of CPU."""
        started, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
        command, environment = [str(self.binary), *args, "--database", URL], {"RAYON_NUM_THREADS": "1"}
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return output, time.monotonic() - started, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    def replay(self) -> None:
        with database(), tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            with policies.installed(self.pod_security):
                self.load(KEEP_ALL)
            changed = [it | {"spec": it["spec"] | {"background": False}} for it in self.pod_security]
            for some in (changed[:1], changed):
                Path(file.name).write_text(yaml.safe_dump_all(some))
                output, seconds, cpu_seconds = self.kanon("impact", file.name, "--replay", "-o", "json")
                count = json.loads(output)["summary"]["requests"]
                rates = f"{count / seconds:,.0f} a second, {count / cpu_seconds:,.0f} a CPU second"
                print(f"replay of {count:,} Pods with {len(some)} of {len(changed)} policies changed: {rates}")

    def corpus(self) -> None:
        """The library's policies with lookups, a few at a time, and its manifests, through the API server."""
        served = set((kubectl("api-resources", "--no-headers") + kubectl("api-versions")).split())
        wanted = [it for _, it in policies.read(LIBRARY) if it["kind"] in ("ClusterPolicy", "ValidatingPolicy")]
        wanted = [
            it for it in wanted if policies.LOOKUP.search(json.dumps(it["spec"])) and policies.subjects(it) <= served
        ]
        wanted = [policies.enforced(it) for it in wanted if '"generate"' not in json.dumps(it["spec"])]
        manifests = [it for it in all_manifests() if it.get("kind") in ("Pod", "Deployment")]
        create_namespace("shop")
        share = CORPUS_REQUESTS // (len(wanted) // 10)
        with database(), policies.installed(self.pod_security[:1]), self.serving(KEEP_ALL):
            for number, first in enumerate(range(0, len(wanted), 10)):
                api = Api()
                made = [
                    it for it in wanted[first : first + 10] if api.send("POST", policies.collection(it), it)[0] == 201
                ]
                time.sleep(2)
                for manifest in (manifests * 3)[number * share :][:share]:
                    manifest["metadata"]["namespace"] = "shop"
                    api.send("POST", reviews.collection(manifest["kind"], "shop") + "?dryRun=All", manifest)
                for policy in made:
                    api.send("DELETE", f"{policies.collection(policy)}/{policy['metadata']['name']}")
            time.sleep(2)
            print(self.kanon("impact", "--replay", "--as-written")[0], self.kanon("decisions", "--by=cluster")[0])

    def query(self) -> None:
        with database():
            with policies.installed(self.pod_security), self.serving(KEEP_ALL[:1]):
                Api().send("POST", reviews.collection("Pod"), reviews.manifest("Pod", "bad", False))
                time.sleep(2)
            # Copies of that real record, from 500 namespaces, 200 users and 50 policies.
            sql(f"""INSERT INTO kanon_decisions
                SELECT lpad(to_hex(n), 20, '0'), at, at, 1, at, cluster, 'user-' || n % 199, 'team-' || n % 499,
                    'Deployment/app-' || n % 7, ARRAY[(ARRAY['refused', 'warned'])[1 + n % 2] || ' policy-' || n % 47], record
                FROM (SELECT * FROM kanon_decisions LIMIT 1) AS one, generate_series(1, {ROWS}) AS n,
                    LATERAL (SELECT now() - interval '{DAYS} days' * (1 - n::float / {ROWS}) AS at) AS times""")
            sql("VACUUM ANALYZE kanon_decisions")
            sql("CHECKPOINT")
            print(
                sql("SELECT count(*), pg_size_pretty(pg_total_relation_size('kanon_decisions')) FROM kanon_decisions")
            )
            day = ["decisions", "--since=8d", "--until=7d"]
            for more in ([], ["--by=policy"], ["--by=user"], ["-n=team-7"], ["--user=user-7"], ["--policy=policy-7"]):
                first, *later = (self.kanon(*day, *more)[1] for _ in range(4))
                print(f"{' '.join(day + more)}: {first:.2f} s at first, then {statistics.median(later):.2f} s")


def all_manifests() -> Iterator[Json]:
    for path in sorted(LIBRARY.rglob("*.yaml")):
        try:
            found = json.loads(json.dumps(list(yaml.load_all(path.read_text(), yaml.CSafeLoader)), default=str))
        except yaml.YAMLError:
            continue
        yield from (it for it in found if isinstance(it, dict) and isinstance(it.get("metadata"), dict))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    bench = Bench(Path(sys.argv[1]).resolve())
    sections = {"cpu": bench.cpu, "replay": bench.replay, "corpus": bench.corpus, "query": bench.query}
    for section in sys.argv[2:] or sections:
        sections[section]()
