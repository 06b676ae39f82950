"""What only `install` does: other vendors' stacks, node labels and baked images."""
