"""Each route of a release still takes its fields, and requires no more. `=` marks an optional."""

import json
from pathlib import Path

SURFACES = sorted(Path(__file__).parents[2].glob("api/surface-*.json"))


def routes_in(schema):
    def fields(operation):
        for each in operation.get("parameters", ()):
            yield each["name"] + "=" * (not each.get("required"))
        body = operation.get("requestBody", {}).get("content", {}).get("application/json", {})
        name = body.get("schema", {}).get("$ref", "").rpartition("/")[2]
        model = schema["components"]["schemas"].get(name, {})
        for field in model.get("properties", ()):
            yield field + "=" * (field not in model.get("required", ()))

    return {
        f"{method.upper()} {path}": " ".join(fields(operation))
        for path, operations in schema["paths"].items()
        for method, operation in operations.items()
    }


def test_every_released_route_takes_its_fields_and_requires_no_more(server):
    offered = routes_in(server.client("ada").get("/openapi.json").json())
    released = [json.loads(each.read_text()).get("routes", {}) for each in SURFACES]
    assert any(released)
    for route, fields in (pair for routes in released for pair in routes.items()):
        old, new = fields.split(), offered[route].split()
        lost = [each for each in old if each not in new and f"{each}=" not in new]
        required = [each for each in new if not each.endswith("=") and each not in old]
        assert (route, lost, required) == (route, [], [])
