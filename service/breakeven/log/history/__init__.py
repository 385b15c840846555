"""The history that windows read at serving, in the log's own database."""
