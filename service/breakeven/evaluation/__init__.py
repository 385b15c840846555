"""How a policy does on labelled rows: money, rates, their intervals, cost by cutoff, and the fairness audit."""
