"""Triton kernels that interpret a `Plan`. They are specialized on precision and tile shape only.

A state is stored as (sample, cone, real or imaginary part, row). In a kernel, each part of a tile
is a tensor (registers, threads).
"""
