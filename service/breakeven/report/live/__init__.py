"""The live report: what the logged decisions have cost, and whether anything needs doing."""
