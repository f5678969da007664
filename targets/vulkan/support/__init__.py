"""Files, caches, versions and measurements, which know nothing of models."""
