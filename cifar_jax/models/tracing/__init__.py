"""Facts about any network, read from the computation that JAX traces for it."""
