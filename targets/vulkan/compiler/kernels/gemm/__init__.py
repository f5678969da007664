"""The matrix product that matmul, convolution and Winograd share, from parts that attention uses too.

Loaders copy tiles to shared memory, an MMA multiplies them, a main loop pipelines the two, and an epilogue
hands the accumulators to the fused operators. A cost model ranks the configs.
"""
