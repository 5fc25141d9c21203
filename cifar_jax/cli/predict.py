"""The commands `predict` and `embed`. They have their own file, so that they import little."""

import argparse
import sys
from typing import TYPE_CHECKING, Any

from cifar_jax.cli.arguments import (
    add_format,
    add_model,
    add_network,
    add_overwrite,
    positive_int,
    print_json,
)
from cifar_jax.console import printable
from cifar_jax.errors import CifarJaxError
from cifar_jax.files import csv_text

if TYPE_CHECKING:
    from cifar_jax.commands.predict import Answer

UNSURE, UNREADABLE = "unsure", "unreadable"


def predict_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_network(parser)
    parser.add_argument("paths", metavar="PATH", nargs="+", help="pictures, folders or archives")
    parser.add_argument(
        "--top-k",
        type=positive_int,
        default=1,
        metavar="N",
        help="show the N likeliest classes (default: 1)",
    )
    parser.add_argument(
        "--threshold",
        type=float,
        default=0.0,
        metavar="P",
        help=f"answer '{UNSURE}' when the confidence is below P, which is from 0 to 1",
    )
    add_format(parser, "csv")


def run_predict(args: argparse.Namespace) -> None:
    from cifar_jax.commands.predict import predict
    from cifar_jax.inference.classifier import load

    classifier = load(args.run, args.network)
    rows, unreadable = [], 0
    for answer in predict(classifier, args.paths, args.top_k, args.threshold):
        unreadable += answer.prediction is None
        if args.format == "text":
            print(printable(_line(answer)))
        else:
            rows.append(_row(answer))
    if args.format == "json":
        print_json([row | classifier.model.unfinished_mark for row in rows])
    elif args.format == "csv":
        _print_csv(rows)
    if unreadable:
        files = "1 file" if unreadable == 1 else f"{unreadable:,} files"
        raise CifarJaxError(f"{files} could not be read; the rows marked '{UNREADABLE}' say why")


def embed_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_network(parser)
    parser.add_argument("paths", metavar="PATH", nargs="+", help="pictures, folders or archives")
    parser.add_argument(
        "--output",
        required=True,
        metavar="FILE.npz",
        help="the file to write, which holds the arrays `paths` and `features`",
    )
    add_overwrite(parser)


def run_embed(args: argparse.Namespace) -> None:
    from cifar_jax.commands.embed import embed

    path, (count, width) = embed(args.run, args.paths, args.output, args.overwrite, args.network)
    pictures = "1 picture" if count == 1 else f"each of {count:,} pictures"
    print(printable(f"{path}: {width:,} features for {pictures}"))


def _line(answer: "Answer") -> str:
    path, prediction, problem, novelty = answer
    if prediction is None:
        return f"{path}  Prediction: {UNREADABLE} | Error: {problem}"
    sure = prediction.label is not None
    parts = [
        f"Prediction: {prediction.label if sure else UNSURE}",
        f"Confidence: {prediction.confidence:.2%}",
    ]
    if others := ", ".join(
        f"{name} {probability:.2%}" for name, probability in prediction.top[sure:]
    ):
        parts.append(f"{'Then' if sure else 'Likeliest'}: {others}")
    if novelty is not None:
        parts.append(f"Novelty: {novelty:.2f}")
    return f"{path}  {' | '.join(parts)}"


def _row(answer: "Answer") -> dict[str, Any]:
    path, prediction, problem, novelty = answer
    if prediction is None:
        return {"path": path, "prediction": UNREADABLE, "confidence": None, "error": problem}
    label = UNSURE if prediction.label is None else prediction.label
    row = {"path": path, "prediction": label, "confidence": round(prediction.confidence, 6)}
    for rank, (name, probability) in enumerate(prediction.top[1:], 2):
        row |= {f"prediction_{rank}": name, f"confidence_{rank}": round(probability, 6)}
    row["guess"] = prediction.guess
    return row if novelty is None else row | {"novelty": round(novelty, 6)}


def _print_csv(rows: list[dict[str, Any]]) -> None:
    """Print the rows as CSV. The `error` column comes last, and only if some row has an error."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = sorted(names, key=lambda name: name == "error")
    values = (map(row.get, columns) for row in rows)
    cells = ([f"{v:.6f}" if isinstance(v, float) else v for v in row] for row in values)
    sys.stdout.write(csv_text(columns, cells))
