"""What users call: compiling, loading and running. Only `door` leads to the compiler."""
