"""Run a network with fused kernels on a CPU. You can skip this package on a first reading.

XLA runs one operation after another, and each is a pass over memory. These kernels take a few
pixels through BatchNorm, the activation, the convolution and the pool while they are in the cache.

    fusion.py        interprets a traced network, with rules.py for the equations that it knows
    pending.py       puts work off, so that it can be fused
    layer.py         one fused layer as a JAX function, with its gradient
    plan.py          how a layer is cut into tiles; winograd.py has the matrices
    buffers.py       the arrays of a call
    bridge.py        the call through XLA; machine_code.py compiles and caches the kernels
    kernels/         the kernels themselves, in Numba
"""
