"""Questions about scores that already exist. Nothing here trains."""
