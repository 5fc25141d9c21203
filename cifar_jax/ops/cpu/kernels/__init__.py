"""The CPU's kernels, in Numba. Only the process that compiles them imports this package.

Start with `product` and `jobs`. `vectors` has the language that they are written in.
"""
