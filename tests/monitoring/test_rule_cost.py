"""No rule may be too costly for a large fleet."""

import pytest

from tests.monitoring import samples


def test_windows_and_subqueries_multiply_the_samples():
    query = 'up == 0 or rate(nvidia_a{x=~"(up)"}[1m]) or max_over_time(sum by (up_to) (nvidia_b)[1h:10m])'
    assert samples.count(query, lambda selector: 10) == 10 + 40 + 60


@pytest.mark.lab
def test_no_rule_reads_more_than_a_million_samples_at_500_nodes(tmp_path):
    for by_rule in samples.by_rule(tmp_path):
        assert by_rule["NvidiaGpuNvlinkDown"] and by_rule["NvidiaGpuNvlinkErrors"]
        assert {name: count for name, count in by_rule.items() if count > samples.MOST} == {}
