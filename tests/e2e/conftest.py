"""Fixtures for tests against a real control plane. `tests/e2e/run` gives each file a new one."""

from collections.abc import Iterator

import pytest
from cluster import Release


@pytest.fixture(scope="module")
def chart(request: pytest.FixtureRequest) -> Iterator[Release]:
    """kanon, installed from its chart with the `key=value` settings in the module's CHART_VALUES."""
    with Release(getattr(request.module, "CHART_VALUES", [])) as release:
        yield release
