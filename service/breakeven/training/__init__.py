"""Training: candidate models, their selection, and export for serving. Fitting libraries are imported only here."""
