"""Which Slurm jobs hold which GPUs. Nothing here is imported without --collect.slurm."""
