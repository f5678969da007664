"""Back ends: where a Relax module is lowered and run."""
