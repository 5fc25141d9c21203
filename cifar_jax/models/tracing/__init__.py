"""Facts about any network, read from the computation that JAX traces for it.

To trace a function, JAX calls it with shapes in place of arrays, and records each operation. The
record is a jaxpr, and its operations are called equations.
"""
