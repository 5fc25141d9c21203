"""The CPU's kernels, in Numba. Only the process that compiles them imports this package.

Read them from the bottom up: `vectors`, `product`, `pixels`, `tiles`, `weights`, `jobs`, `handler`.
"""
