"""Compile the kernels into one object file, and write it to standard output.

    python -m cifar_jax.ops.cpu.kernels TRIPLE CPU FEATURES

Numba translates each function to LLVM's language, with its optimiser off. Optimising them all at
once here is several times faster. The result needs neither Numba nor Python to run.
"""

import sys

import llvmlite.binding as llvm

from cifar_jax.ops.cpu.kernels.handler import handler, task
from cifar_jax.ops.cpu.machine_code import ENTRY_POINT, target_machine


def object_file(triple: str, cpu: str, features: str) -> bytes:
    """Return the kernels' machine code for this CPU."""
    machine = target_machine(triple, cpu, features)
    module, helper = (llvm.parse_assembly(each.inspect_llvm()) for each in (handler, task))
    module.link_in(helper)
    module.triple, module.data_layout = triple, str(machine.target_data)
    for value in (*module.functions, *module.global_variables):
        if value.name == handler.native_name:
            value.name = ENTRY_POINT
        elif not value.is_declaration:
            value.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


if __name__ == "__main__":
    sys.stdout.buffer.write(object_file(*sys.argv[1:]))
