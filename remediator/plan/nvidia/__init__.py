"""NVIDIA's stack: the driver, Fabric Manager, the container toolkit, and GPU resets."""
