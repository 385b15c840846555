"""Splits, candidates, selection and export. Fitting libraries are imported only here."""
