"""Every way in which a tenant can do harm, at once. Latency is for the benchmark to judge, on a quiet machine."""

import subprocess
import sys

from cluster import RELEASE_BINARY, ROOT


def test_a_second_namespace_gets_its_answers_objects_and_reports_and_no_role_passes_its_limit():
    subprocess.run([sys.executable, ROOT / "benches/cluster/hostile_tenant.py", RELEASE_BINARY], check=True)
