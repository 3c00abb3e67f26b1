"""The measurements of one engine. Each gives its figures, and under "verdicts" what the engine decided."""

import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import policies
import reviews
import webhooks
from control_plane import POLICY_REPORTS, Api, Json, create_namespace, kubectl, wait_for
from process import Process
from release import ADMISSION, LEASES, Release, Roles
from webhooks import Call, Client, Verdict
from workloads import create_workloads, reported

CONNECTIONS = 50
IDLE_SECONDS, WARM_UP_SECONDS, STARTS, CREATES = 30, 3, 3, 200
POLICY_COUNTS = (100, 1_000, 10_000)
# Kyverno writes events for a dry run and kanon does not, which would count against Kyverno.
NO_EVENTS = {ADMISSION: ["--omitEvents=PolicyApplied,PolicySkipped,PolicyViolation,PolicyError"]}
EPHEMERAL_REPORTS = "/apis/reports.kyverno.io/v1/ephemeralreports"


@dataclass(frozen=True)
class Bench:
    release: Release
    library: Path
    requests: list[Json]
    seconds: int
    workloads: int

    def pod_security(self, folder: str = "pod-security") -> list[Json]:
        return list(map(policies.enforced, policies.pod_security(self.library, folder)))

    @contextmanager
    def serving(self, documents: Sequence[Json], flags: dict[str, list[str]] | None = None) -> Iterator[Roles]:
        with policies.installed(documents), self.release.running(flags=flags) as roles:
            wait_for("the webhooks", lambda: bool(roles.cpu_seconds() and webhooks.calls_for(self.requests)), 600)
            wait_for("readiness", Client().is_ready, 600)
            roles.settle()
            yield roles
        kubectl("delete", "policyreports,clusterpolicyreports,ephemeralreports,clusterephemeralreports", "-A", "--all")

    def under_load(self, roles: Roles, verdicts: dict[Call, Verdict]) -> Json:
        webhooks.load(verdicts, CONNECTIONS, WARM_UP_SECONDS)
        roles.settle()
        for process in roles.values():
            process.forget_peak()
        before = roles[ADMISSION].cpu_seconds()
        counts = webhooks.load(verdicts, CONNECTIONS, self.seconds)
        if counts["answered"] < len(verdicts):
            sys.exit(f"only {counts['answered']} calls were answered: raise --seconds")
        # The calls that were under way when the time ran out count as work done.
        roles.settle()
        requests = counts["sent"] * len({call.name for call in verdicts}) / len(verdicts)
        return counts | {
            "requests_per_second": requests / self.seconds,
            "cpu_ms": 1000 * (roles[ADMISSION].cpu_seconds() - before) / requests,
            **roles.memory("peak"),
            "load_average": os.getloadavg()[0],
            "verdicts": webhooks.summary(verdicts),
        }

    def pod_security_admission(self, folder: str, idle_seconds: int = 0) -> Json:
        documents = self.pod_security(folder)
        figures: Json = {"policies": len(documents)}
        with self.serving(documents, NO_EVENTS) as roles:
            if idle_seconds:
                time.sleep(idle_seconds)
                figures |= roles.memory("idle", Process.mebibytes)
            figures |= self.under_load(roles, ask_once(webhooks.calls_for(self.requests)))
            pods = [it for it in self.requests if it["kind"]["kind"] == "Pod" and reviews.is_compliant(it)]
            figures["compliant_cpu_ms"] = self.under_load(roles, ask_once(webhooks.calls_for(pods)))["cpu_ms"]
        for request in self.requests:
            if figures["verdicts"][f"{request['name']} is refused"] == reviews.is_compliant(request):
                sys.exit(f"wrong verdict for {request['name']}")
        return figures

    def whole_library(self) -> Json:
        """One call at a time and in whole passes, since Kyverno can take seconds for each."""
        documents = list(map(policies.enforced, policies.without_lookups(self.library)))
        with self.serving(documents, NO_EVENTS) as roles:
            calls, client = webhooks.calls_for(self.requests), Client()
            for process in roles.values():
                process.forget_peak()
            before, end = roles[ADMISSION].cpu_seconds(), time.monotonic() + self.seconds
            verdicts, passes = ask_once(calls), 1
            while time.monotonic() < end:
                if any(client.ask(call).allowed != verdict.allowed for call, verdict in verdicts.items()):
                    sys.exit("a verdict changed from one pass to the next")
                passes += 1
            return {
                "policies": len(documents),
                "calls_per_request": len(calls) / len(self.requests),
                "cpu_ms": 1000 * (roles[ADMISSION].cpu_seconds() - before) / passes / len(self.requests),
                **roles.memory("peak"),
                "verdicts": webhooks.summary(verdicts),
                "messages": {f"{call.name} {call.path}": it.message for call, it in verdicts.items() if it.message},
            }

    def create_latency(self) -> Json:
        """Real creates go in turn to a namespace without policies, one with native ones, and one with the engine's."""
        places, documents = ("plain", "native", "webhook"), []
        for policy in self.pod_security("pod-security-vpol"):
            documents += policies.as_native(policy, "native")
            constraints = policy["spec"]["matchConstraints"] | policies.only_in("webhook")
            documents.append(policy | {"spec": policy["spec"] | {"matchConstraints": constraints}})
        for place in places:
            create_namespace(place)
        times: dict[str, list[float]] = {place: [] for place in places}
        with self.serving(documents):
            api, bad = Api(), reviews.manifest("Pod", "bad", False)
            refuses = {place: api.send("POST", reviews.collection("Pod", place), bad)[0] != 201 for place in places}
            if refuses != {"plain": False, "native": True, "webhook": True}:
                sys.exit(f"the policies are not where they should be: {refuses}")
            for number in range(CREATES):
                pod = reviews.manifest("Pod", f"pod-{number}", True)
                for place in places[number % 3 :] + places[: number % 3]:
                    # What an engine does after its answer should not delay the next create.
                    time.sleep(0.05)
                    started = time.perf_counter()
                    api.call(reviews.collection("Pod", place), pod)
                    times[place].append(1000 * (time.perf_counter() - started))
        for place in places:
            Api().call(reviews.collection("Pod", place), method="DELETE")
        medians = {place: statistics.median(times[place]) for place in places}
        added = {f"{place}_added_ms": medians[place] - medians["plain"] for place in ("native", "webhook")}
        return added | {"plain_ms": medians["plain"], "verdicts": refuses}

    @contextmanager
    def joining(self) -> Iterator[tuple[Roles, Json]]:
        """Starts an admission replica beside a leader, as a rollout does, and times it until it is ready."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        lease = {"holderIdentity": "another-replica", "leaseDurationSeconds": 3600, "renewTime": now}
        Api().call(LEASES, {"metadata": {"name": "kyverno"}, "spec": lease})
        webhooks.register("/validate/fail")
        probe, client, started = Call.of("/validate/fail", self.requests[-1]), Client(), time.monotonic()
        with self.release.running([ADMISSION], NO_EVENTS) as roles:
            while (seconds := time.monotonic() - started) < 600:
                cpu_seconds = roles.cpu_seconds()
                if client.is_ready() and not client.ask(probe).allowed:
                    yield roles, {"start_seconds": seconds, "start_cpu_seconds": cpu_seconds}
                    return
                time.sleep(0.01)
        sys.exit("gave up waiting for a replica to be ready")

    def with_many_policies(self, counts: Sequence[int], with_load: bool) -> Json:
        """Every team has its own copy of the Pod security policies, so the same 18 decide each request."""
        originals, figures, copies = self.pod_security(), {}, 0
        calls = [Call.of("/validate/fail", request) for request in self.requests]
        deciding = [policies.for_namespace(policy, reviews.NAMESPACE) for policy in originals]
        policies.create(deciding, policies.READY)
        for count in counts:
            others = policies.for_other_teams(originals, range(copies, count - len(originals)))
            policies.create(others, policies.READY)
            copies, starts = count - len(originals), []
            for attempt in range(1, STARTS + 1):
                with self.joining() as (roles, start):
                    starts.append(start)
                    if attempt == STARTS:
                        verdicts = ask_once(calls)
                        rest = roles.memory("idle", Process.mebibytes) | {"verdicts": webhooks.summary(verdicts)}
                        rest |= self.under_load(roles, verdicts) if with_load else {}
            figures[str(count)] = sorted(starts, key=lambda it: it["start_seconds"])[STARTS // 2] | rest
        return figures

    def first_scan(self, workloads: int) -> Json:
        policies.create(policies.pod_security(self.library))
        create_workloads(workloads)
        before, started = Api().writes(), time.monotonic()
        with self.release.running() as roles:

            def is_done() -> bool:
                roles.cpu_seconds()
                return Api().count(POLICY_REPORTS) >= workloads and not Api().count(EPHEMERAL_REPORTS)

            wait_for("the reports", is_done, 3600)
            seconds = time.monotonic() - started
            roles.settle()
            figures = {"seconds": seconds, "cpu_seconds": roles.cpu_seconds()} | roles.memory("peak")
            # Leases are renewed by the clock, whatever the work, and access reviews store nothing.
            writes = {
                resource: count
                for resource, count in (Api().writes() - before).items()
                if resource != "leases" and not resource.endswith("reviews")
            }
        verdicts = reported()
        if verdicts.get("reports") != workloads:
            sys.exit(f"{workloads} workloads have {verdicts.get('reports')} reports")
        totals = {"workloads": workloads, "writes": sum(writes.values())}
        return figures | totals | {"writes_by_resource": writes, "verdicts": verdicts}


def ask_once(calls: Sequence[Call]) -> dict[Call, Verdict]:
    client = Client()
    return {call: client.ask(call) for call in calls}


SECTIONS: dict[str, Callable[[Bench], Json]] = {
    "classic": lambda bench: bench.pod_security_admission("pod-security", IDLE_SECONDS),
    "single": lambda bench: bench.pod_security_admission("pod-security", IDLE_SECONDS),
    "cel": lambda bench: bench.pod_security_admission("pod-security-vpol"),
    "library": Bench.whole_library,
    "create": Bench.create_latency,
    "start": lambda bench: bench.with_many_policies([1_000], with_load=False)["1000"],
    "more-policies": lambda bench: bench.with_many_policies(POLICY_COUNTS, with_load=True),
    "scan": lambda bench: bench.first_scan(bench.workloads),
    "more-resources": lambda bench: bench.first_scan(10 * bench.workloads),
}
# These measure how kanon grows, and run only when they are asked for.
GROWTH = ("more-policies", "more-resources")
# The peer cannot run every role in one process, and would take hours to grow as far.
KANON_ONLY = ("single", *GROWTH)
# These need other chart values, or leave a full cluster behind, so each has a control plane to itself.
ALONE = {"single": ("singleDeployment=true",)} | dict.fromkeys(("start", "scan", *GROWTH), ())
