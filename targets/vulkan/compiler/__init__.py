"""Everything that needs TVM. `pipeline` lists the passes in order."""
