"""The folders of native/ are its pipeline, so none imports from a later one."""

from tests.test_layering import ROOT, imports_of

PIPELINE = ["passes", "emit", "runtime", "function"]


def test_no_step_imports_a_later_one():
    for number, step in enumerate(PIPELINE[:-1]):
        later = tuple(f"autograd_lite.compiler.native.{name}" for name in PIPELINE[number + 1 :])
        paths = list(ROOT.glob(f"autograd_lite/compiler/native/{step}/**/*.py"))
        assert paths and not [x for path in paths for x in imports_of(path) if x.startswith(later)]
