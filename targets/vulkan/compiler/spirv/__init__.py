"""Device TIR to SPIR-V words. `module`, `builder`, `grammar` and `disassembly` need no TVM."""
