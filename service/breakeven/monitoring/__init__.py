"""What happens after a decision: its log, its outcome, and how the inputs drift."""
