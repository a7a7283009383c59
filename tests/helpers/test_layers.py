"""The import checker of `make lint`."""

import layers
import pytest


@pytest.mark.every_case
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from jaxshim.core.calls import Array", None),
        ("def f():\n    from jaxshim.xla.second import g", "import cycle: xla/"),
        ("from jaxshim.xla import (\n    third,\n    second,\n)", "import cycle: xla/"),
        ("import jaxshim.linalg.solve", "uses linalg, which is above it"),
    ],
)
def test_cycles_and_upward_imports_are_reported(tmp_path, monkeypatch, source, expected):
    sources = {
        "xla/first.py": source,
        "xla/second.py": "from jaxshim.xla.first import f",
        **dict.fromkeys(["xla/third.py", "core/calls.py", "linalg/solve.py"], ""),
    }
    for name, text in sources.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(layers, "PACKAGE", tmp_path)
    assert [expected in message for message in layers.check_package()] == [True] * bool(expected)
