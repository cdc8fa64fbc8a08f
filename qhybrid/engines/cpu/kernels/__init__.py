"""The numba kernels that interpret a `KernelProgram`.

A state is an array (rows, 2, lanes). Each row is one amplitude, with its real and imaginary parts
along the second axis. Each SIMD lane holds an independent state, so every gate is full-width
vector arithmetic. Kernels check no bounds and allocate nothing.
"""
