"""The .onnx file and the script beside it. Only this module uses onnx and onnxruntime."""

import functools
import json
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from cifar_jax.exporting.onnx_graph import INPUT, OUTPUT, Graph, translate
from cifar_jax.exporting.whole_model import Reloaded, whole_model
from cifar_jax.files import write_bytes, write_text
from cifar_jax.inference.classifier import Classifier
from cifar_jax.inference.saved_model import SavedModel

OPSET, IR_VERSION = 18, 8  # older than onnx's newest, which runtimes take months to accept


def script_name(name: str) -> str:
    """Return the name of the script that goes beside the ONNX file `name`."""
    return f"{Path(name).stem}_classify.py"


def write_onnx(classifier: Classifier, path: Path) -> Reloaded:
    """Write the model and its script, and return the model as onnxruntime runs the file.

    Raises InputError for an operation that has no translation.
    """
    import onnxruntime

    model, logits = classifier.model, None
    if model.stablehlo:  # a user's own network
        from cifar_jax.exporting.stored_program import stored_logits

        logits = functools.partial(stored_logits, model.stablehlo["logits"], model.weights)
    graph = translate(whole_model(classifier, logits), classifier.image_shape)
    write_bytes(path, _serialized(graph, model))
    script = resources.files(__package__).joinpath("classify.py").read_text("utf-8")
    script = script.replace('"model.onnx"', ascii(path.name))
    write_text(path.with_name(script_name(path.name)), script)
    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {INPUT: images})[0]


def _serialized(graph: Graph, model: SavedModel) -> bytes:
    from onnx import TensorProto, checker, helper, numpy_helper

    def attribute(value: Any) -> Any:
        return helper.np_dtype_to_tensor_dtype(value) if isinstance(value, np.dtype) else value

    nodes = [
        helper.make_node(operator, inputs, [output], **{k: attribute(v) for k, v in given.items()})
        for operator, inputs, output, given in graph.nodes
    ]
    proto = helper.make_model(
        helper.make_graph(
            nodes,
            model.network.name,
            [
                helper.make_tensor_value_info(
                    INPUT, TensorProto.UINT8, ["batch", *model.image_shape]
                )
            ],
            [
                helper.make_tensor_value_info(
                    OUTPUT, TensorProto.FLOAT, ["batch", len(model.classes)]
                )
            ],
            [numpy_helper.from_array(array, name) for name, array in graph.constants.items()],
        ),
        producer_name="cifar-jax",
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    helper.set_model_props(
        proto, {k: v if isinstance(v, str) else json.dumps(v) for k, v in model.description.items()}
    )
    checker.check_model(proto, full_check=True)
    return proto.SerializeToString()
