"""Unattended repair on the host itself: a small loop around the engine, which a systemd timer runs."""
