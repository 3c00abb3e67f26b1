#!/usr/bin/env python3
"""Writes resources.txt and types.txt from the API server that kubectl talks to.

Use a server with no custom resources and every API switched on:
  --runtime-config=api/all=true --feature-gates=AllAlpha=true,AllBeta=true
"""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

RESOURCES_FORMAT = """\
# One resource a line, preferred versions first:
#   apiVersion Kind plural namespaced|cluster [short name]... [/subresource=apiVersion:Kind]...
"""

TYPES_FORMAT = """\
# One type a line, sorted by name. A kind is named apiVersion:Kind.
#   name [atomic] [field=type[;option]...]...
# A type is a name, []type, {}type, string, integer, number, boolean, scalar or any. The options are
#   merge, mergeKey=field                 strategic merge patches
#   atomic, set, keys=field[:default],... server-side apply; a default is JSON
#   enum=value,...                        all that a string, or each in a list or map, may be
"""


def get(path: str) -> Json:
    document: Json = json.loads(subprocess.check_output(["kubectl", "get", "--raw", path]))
    return document


def api_version(group: str, version: str) -> str:
    return f"{group}/{version}" if group else version


def api_paths() -> list[str]:
    versions = [version for group in get("/apis")["groups"] for version in group["versions"]]
    return ["/api/v1", *(f"/apis/{version['groupVersion']}" for version in versions)]


def resource_lines(listing: Json) -> Iterator[str]:
    home = listing["groupVersion"]
    resources = sorted(listing["resources"], key=lambda resource: resource["name"])
    for resource in resources:
        plural = resource["name"]
        if "/" in plural:
            continue
        scope = "namespaced" if resource["namespaced"] else "cluster"
        words = [home, resource["kind"], plural, scope, *resource.get("shortNames", [])]
        for child in resources:
            parent, _, name = child["name"].partition("/")
            if parent == plural and name:
                own = api_version(child.get("group", ""), child.get("version", ""))
                words.append(f"/{name}={own or home}:{child['kind']}")
        yield " ".join(words)


def reference(schema: Json) -> str | None:
    target: str | None = schema.get("allOf", [schema])[0].get("$ref")
    return target and target.rpartition("/")[2]


class Types:
    """The table of the types that kinds are made of."""

    def __init__(self, schemas: dict[str, Json]) -> None:
        self.schemas = schemas
        self.lines: dict[str, str] = {}
        for name, schema in schemas.items():
            if self.kind(name) and not (name.endswith("List") and "items" in schema["properties"]):
                self.add(name)

    def kind(self, name: str) -> str | None:
        match self.schemas[name].get("x-kubernetes-group-version-kind"):
            case [only] if ".pkg.apis.meta." not in name:
                return f"{api_version(only['group'], only['version'])}:{only['kind']}"
        return None

    def add(self, name: str) -> str:
        """Returns how a field refers to this schema."""
        schema = self.schemas[name]
        if "properties" not in schema:
            return self.type_of(schema)
        short = self.kind(name) or ".".join(name.split(".")[-3:])
        if short not in self.lines:
            self.lines[short] = ""  # A type can contain itself.
            atomic = ["atomic"] if schema.get("x-kubernetes-map-type") == "atomic" else []
            fields = [
                ";".join([f"{key}={self.type_of(field)}", *self.options(field)])
                for key, field in sorted(schema["properties"].items())
            ]
            self.lines[short] = " ".join([short, *atomic, *fields])
        return short

    def type_of(self, schema: Json) -> str:
        if name := reference(schema):
            return self.add(name)
        match schema:
            case {"oneOf": _}:
                return "scalar"
            case {"items": items}:
                return "[]" + self.type_of(items)
            case {"additionalProperties": values}:
                return "{}" + self.type_of(values)
            case {"type": "string" | "integer" | "number" | "boolean" as scalar}:
                return str(scalar)
        return "any"

    def options(self, field: Json) -> Iterator[str]:
        if "merge" in field.get("x-kubernetes-patch-strategy", "").split(","):
            yield "merge"
        if key := field.get("x-kubernetes-patch-merge-key"):
            yield f"mergeKey={key}"
        match field.get("x-kubernetes-list-type") or field.get("x-kubernetes-map-type"):
            case "map":
                item = self.schemas[reference(field["items"]) or ""]["properties"]
                keys = field["x-kubernetes-list-map-keys"]
                yield "keys=" + ",".join(list_key(key, item.get(key, {})) for key in keys)
            case "atomic" | "set" as relationship:
                yield relationship
        values = (field.get("items") or field.get("additionalProperties") or field).get("enum", [])
        # The table has no escapes, which costs it one enum: the usages of a certificate.
        if values and not set("".join(values)) & set(" ,;"):
            yield "enum=" + ",".join(values)


def list_key(name: str, schema: Json) -> str:
    return f"{name}:{json.dumps(schema['default'])}" if "default" in schema else name


def main() -> None:
    version = get("/version")
    credit = (
        f"# Written by generate.py from the API of Kubernetes {version['major']}.{version['minor']}"
        " (Copyright The Kubernetes Authors, Apache-2.0).\n"
    )
    resources: list[str] = []
    schemas: dict[str, Json] = {}
    for path in api_paths():
        resources.extend(resource_lines(get(path)))
        schemas.update(get(f"/openapi/v3{path}")["components"]["schemas"])
    types = [line for _, line in sorted(Types(schemas).lines.items())]

    for name, legend, lines in [
        ("resources.txt", RESOURCES_FORMAT, resources),
        ("types.txt", TYPES_FORMAT, types),
    ]:
        text = credit + legend + "\n".join(lines) + "\n"
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
