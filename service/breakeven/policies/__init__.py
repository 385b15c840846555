"""From a probability to a decision: costs, rules, limits, caps, exploration, points, grades and reason codes."""
