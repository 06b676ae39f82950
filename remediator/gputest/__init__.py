"""The active GPU test: it writes to every GPU, computes on it and copies through it, and checks each result.

`run` is the entry point, and `judge` turns what was seen into verdicts. Only the child processes load libcuda: their
modules are `child`, `memory`, `arithmetic`, `copies`, `device` and `cuda`, which need nothing but Python's own library.
"""
