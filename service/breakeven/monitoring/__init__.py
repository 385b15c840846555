"""What the logged cases show about a live model: its realised cost and its drift."""
