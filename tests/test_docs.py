"""The manual is true: its code runs, its links lead somewhere, and the API page is complete."""

import inspect
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import autograd_lite as ag
import nn
from autograd_lite.core import backpropagate

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_in(page):
    return "\n".join(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    )


@pytest.mark.parametrize("page", [*filter(code_in, PAGES)], ids=lambda page: page.name)
def test_code_runs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(code_in(page))
    strict = ["-W", "error::UserWarning", "-W", "error::RuntimeWarning"]
    subprocess.run([sys.executable, *strict, script], cwd=tmp_path, check=True, timeout=120)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(
        r"\]\((?!http|#)([^)#\s]+)[^)]*\)", re.sub(r"(?s)`+.*?`+", "", page.read_text())
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def _public_names():
    public = {name: getattr(x, name) for x in (ag, nn, nn.optim) for name in x.__all__}
    for module in (ag.random, nn.losses, nn.metrics, nn.schedules, nn.init):
        for name, value in vars(module).items():
            if getattr(value, "__module__", "") == module.__name__ and not name.startswith("_"):
                public[name] = value
    del public["total_squares"], public["total_cross_entropy"]  # named for drawings and errors
    return public


def test_api_page_names_everything():
    words = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text()))
    assert _public_names().keys() - words == set()


def test_every_public_name_has_an_example():
    things = {name: x for name, x in _public_names().items() if callable(x)}
    assert [name for name, x in things.items() if ">>>" not in (x.__doc__ or "")] == []


def test_the_manual_quotes_the_real_backward_pass():
    body = inspect.getsource(backpropagate).split('"""\n')[-1]
    assert textwrap.dedent(body) in (ROOT / "docs" / "backpropagation.md").read_text()
