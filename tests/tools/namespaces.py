"""Finishes the deletion of a namespace inside `with-cluster`, sooner than Kubernetes would.

The namespace controller waits five seconds before it starts, and Chainsaw waits for each namespace
of a scenario in turn. This takes the controller's steps at once, under the controller's name.
"""

import http.client
import json
import os
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

CONTROLLER = "system:serviceaccount:kube-system:namespace-controller"
DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
# Lets the API server and the controllers see that the namespace is terminating, so that they add nothing to it.
SETTLE_SECONDS = 0.1


class Client:
    def __init__(self) -> None:
        cluster = Path(os.environ["CLUSTER_DIR"])
        trust = ssl.create_default_context(cafile=cluster / "pki/apiserver.crt")
        self.token = (cluster / "tokens.csv").read_text().split(",")[0]
        self.connection = http.client.HTTPSConnection("127.0.0.1", 6443, context=trust, timeout=10)

    def close(self) -> None:
        self.connection.close()

    def call(self, method: str, path: str, body: Any = None, accept: str = "application/json") -> Any:
        headers = {"Authorization": f"Bearer {self.token}", "Impersonate-User": CONTROLLER, "Accept": accept}
        self.connection.request(method, path, None if body is None else json.dumps(body), headers)
        response = self.connection.getresponse()
        answer = response.read()
        if response.status >= 300:
            raise http.client.HTTPException(f"{method} {path}: {response.status}")
        return json.loads(answer)


def collections(client: Client, namespace: str) -> Iterator[str]:
    """The path of each kind of object that the namespace can hold."""
    for root in ("/api", "/apis"):
        for group in client.call("GET", root, accept=DISCOVERY)["items"]:
            prefix = f"{root}/{group['metadata'].get('name', '')}".rstrip("/")
            paths = {
                resource["resource"]: f"{prefix}/{version['version']}/namespaces/{namespace}/{resource['resource']}"
                for version in reversed(group["versions"])  # The preferred version is first, and wins.
                for resource in version.get("resources", [])
                if resource["scope"] == "Namespaced" and "delete" in resource["verbs"]
            }
            yield from paths.values()


def finish_deletion(name: str) -> None:
    """Leaves the namespace to its controller if anything in it refuses to go at once."""
    time.sleep(SETTLE_SECONDS)
    with closing(Client()) as client, suppress(OSError, http.client.HTTPException):
        namespace = client.call("GET", f"/api/v1/namespaces/{name}")
        if "deletionTimestamp" not in namespace["metadata"]:
            return
        for path in list(collections(client, name)):
            deleted = client.call("DELETE", f"{path}?propagationPolicy=Background")
            if deleted.get("items") != [] and client.call("GET", path)["items"]:
                return
        namespace["spec"]["finalizers"] = []
        client.call("PUT", f"/api/v1/namespaces/{name}/finalize", namespace)
