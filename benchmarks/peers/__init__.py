"""The other side of each comparison. These modules run in the peers' environments and never import breakeven."""
