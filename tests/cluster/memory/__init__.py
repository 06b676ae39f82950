"""A cluster in one process, on which the real controller, webhook, agent and engine run. Start with `MemoryCluster`.

| Module | Stands in for |
|---|---|
| `loop` | time, and the scheduler of threads |
| `apiserver` | Kubernetes' API server; test_api_contract.py compares it with the real one |
| `network` | one process's connection to that server, which a test can cut, delay or let fall behind |
| `host` | a GPU machine: a tree from tests/repair/simulated.py that can break and reboot, with its agent |
| `cluster` | the kubelets, Alertmanager and the operator with kubectl |

It has no RBAC, admission policy, schema validation or scheduler. The lab tests cover those.
"""
