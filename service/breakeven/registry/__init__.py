"""Versions, their manifests and which is live, on any store that can list, read and create-if-absent."""
