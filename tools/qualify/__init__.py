"""`make test-gpu`: tries the exporter on this machine's real GPUs, and writes a report. See docs/qualifying.md."""
