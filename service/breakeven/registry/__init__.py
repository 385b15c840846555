"""The model registry: versions, manifests and releases, on any store that can list, read and create-if-absent."""
