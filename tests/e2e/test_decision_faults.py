"""PostgreSQL and a replica are killed under load. No request fails, and each is accounted for."""

import http.client
import itertools
import json
import threading
from collections import Counter
from datetime import datetime

from cluster import eventually, kanon
from postgres import Postgres
from serving import Server, cluster_policy, forbids_label, install, install_crds, registered, review


class Load:
    """Sends refusals as a Service would: to each replica that is up, and again if one dies with the request."""

    def __init__(self, servers):
        self.servers, self.path = servers, registered("/validate/fail")
        self.ids, self.failures, self.done = {it: [] for it in servers}, [], threading.Event()
        self.threads = [threading.Thread(target=self.send, args=[server]) for server in servers]
        for thread in self.threads:
            thread.start()

    def send(self, server):
        connection = server.connect()
        for _ in itertools.takewhile(lambda _: not self.done.wait(0.002), range(200_000)):
            try:
                connection.request("POST", self.path, review(), {"Content-Type": "application/json"})
                answer = json.loads(connection.getresponse().read())["response"]
                assert "bad is forbidden" in answer["status"]["message"]
                self.ids[server].append(answer["auditAnnotations"]["decision"])
            except (OSError, http.client.HTTPException, AssertionError, KeyError, ValueError) as error:
                if server in self.servers:
                    self.failures.append(error)
                return

    def await_more(self, count):
        before = {it: len(self.ids[it]) for it in self.servers}
        eventually(lambda: self.failures or all(len(self.ids[it]) >= known + count for it, known in before.items()))

    def stop(self):
        self.done.set()
        for thread in self.threads:
            thread.join()


def test_stored_dropped_and_lost_records_add_up_to_the_answers():
    install_crds()
    database = Postgres()

    def replica(number):
        flags = ["--roles=admission", "--serverIP=127.0.0.1:9443", f"--webhookServerPort={9443 + number}"]
        flags += [f"--metricsPort={8000 + number}", f"--podName=replica-{number}", "--memoryLimit=64Mi"]
        return Server(9443 + number, *flags, f"--decisionDatabase={database.url}", "--decisionKeep=refusals")

    def stored():
        return set(database.query("SELECT id FROM kanon_decisions").split())

    def gaps(cause):
        found = json.loads(kanon("decisions", "--database", database.url, "--limit=1", "-o", "json"))
        return [it for it in found["period"]["gaps"] if it["cause"] == cause]

    with replica(0) as survivor, replica(1) as victim:
        with database:
            for server in (survivor, victim):
                server.await_ready()
            eventually(lambda: install(cluster_policy("labels", forbids_label("bad"))) or True)
            # A request that is not refused has no record.
            for server in (survivor, victim):
                eventually(
                    lambda it=server: "forbidden" in it.request("POST", registered("/validate/fail"), review())[1]
                )
            eventually(lambda: len(stored()) == 2)
            probes, load = stored(), Load([survivor, victim])
            load.await_more(200)
            eventually(lambda: all(load.ids[it][0] in stored() for it in load.servers))
        # More than the buffers hold.
        load.await_more(1000)
        load.servers = [survivor]
        victim.process.kill()
        load.await_more(100)
        with database:
            load.await_more(300)
            load.stop()
            survivor.stop()
            assert not load.failures
            [lost] = eventually(lambda: gaps("lost"))
            kept, dropped = stored() - probes, Counter({it["replica"]: it["count"] for it in gaps("dropped")})
            text = kanon("decisions", "--database", database.url, "--limit=1")

    answered = {it: set(ids) for it, ids in load.ids.items()}
    missing = {it: ids - kept for it, ids in answered.items()}
    print(
        f"{sum(map(len, answered.values()))} answered: {len(kept)} stored, {dropped} dropped, {len(missing[victim])} lost"
    )
    assert len(kept - answered[survivor] - answered[victim]) <= 1, "but for the one that the victim died with"
    assert len(missing[survivor]) == dropped["replica-0"] > 0
    # An id starts with its time.
    since = datetime.fromisoformat(lost["from"]).timestamp()
    unreported = [it for it in missing[victim] if int(it[:8], 16) + 1 < since]
    assert lost["replica"] == "replica-1" and missing[victim] and len(unreported) <= dropped["replica-1"]
    assert f"replica-0 dropped {dropped['replica-0']} decisions" in text and "replica-1 may be lost" in text
