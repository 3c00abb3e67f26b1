"""Fixtures for tests against a real control plane. `tests/e2e/run` gives each file a new one."""

from collections.abc import Iterator

import pytest
from cluster import CORPUS, KANON, Release


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("corpus") and CORPUS is None:
        pytest.skip("needs the public test data, and KANON_CORPUS is not set")


@pytest.fixture(scope="module")
def chart(request: pytest.FixtureRequest) -> Iterator[Release]:
    """kanon, installed from its chart with the module's CHART_VALUES (`key=value`) and CHART_BINARY."""
    values, binary = getattr(request.module, "CHART_VALUES", []), getattr(request.module, "CHART_BINARY", KANON)
    with Release(values, binary) as release:
        yield release
