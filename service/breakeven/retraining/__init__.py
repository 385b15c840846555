"""The live version's own spec on new cases, and then the comparison."""
