"""Process-level services: caching, fingerprints, progress, devices and worker pools."""
