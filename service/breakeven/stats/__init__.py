"""Statistics on scored rows: sweeps over cutoffs, rates, the bootstrap and significance tests."""
