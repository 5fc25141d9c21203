import re
import runpy
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "minimal.py"


@pytest.mark.slow
def test_the_minimal_example_learns_the_digits(capsys):
    runpy.run_path(str(EXAMPLE))["main"]("digits", epochs=8)
    printed = capsys.readouterr().out
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", printed)]
    assert len(losses) == 8 and losses[-1] < losses[0] / 10
    assert float(re.search(r"test accuracy: ([\d.]+)%", printed)[1]) > 95
