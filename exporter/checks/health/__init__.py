"""The checks of the machine around the GPUs. docs/hardware.md gives their thresholds, and what they leave alone."""
