"""What the manual names exists. `make docs` checks its links, and `make test-all` runs it."""

import re
import subprocess

import pytest
from pymdownx.slugs import slugify

import ipyray
from ipyray import tune
from ipyray.session.settings import Ipyray
from tests import manual
from tests.harness import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(manual.DOCS.rglob("*.md"))]
# Of pip, Ray, Slurm, Docker, Jupyter, pytest, ipyparallel and the project's own scripts.
OTHERS_FLAGS = """--address --confcutdir --debug --exclusive --gres --index-url --mem --newest
    --no-deps --no-skips --shm-size --targets --to --without-stock"""
RAY_TUNES = {"Tuner", "TuneConfig", "RunConfig", "with_resources", "with_parameters"}
BENCHMARKS_FLAGS = ("--parts", "--peers", "--rounds")


def named(pattern):
    return {found for page in PAGES for found in re.findall(pattern, page.read_text())}


def test_each_flag_exists():
    flag = r"(?<![\w#-])--[a-z][a-z-]+\b"
    known = re.findall(flag, (manual.DOCS / "flags.md").read_text())
    assert named(flag) - {*known, *OTHERS_FLAGS.split(), *BENCHMARKS_FLAGS} == set()


def test_each_function_and_setting_exists():
    # MLflow's tags begin with the package's name too.
    functions = named(r"(?<![\w.\"/])ipyray\.([a-zA-Z]\w*)") - {"state", "score"}
    assert functions - set(ipyray.__all__) == set()
    assert named(r"(?<![\w./(\[])tune\.(?!md|py)(\w+)") - RAY_TUNES - set(tune.__all__) == set()
    assert named(r"\bIpyray\.(\w+)") == Ipyray.class_traits(config=True).keys()


def test_each_file_of_the_project_exists():
    paths = named(r"`((?:docs|notebooks|tests|benchmarks|labextension)/[\w./-]*)`")
    modules = named(r"python -m ((?:tests|benchmarks)[\w.]*\w)")
    paths |= {module.replace(".", "/") for module in modules}
    assert [it for it in paths if not ((ROOT / it).exists() or (ROOT / f"{it}.py").exists())] == []


def test_each_page_that_the_project_refers_to_exists():
    search = ["git", "grep", "-ohE", r"docs/[a-z/-]+\.(md|png)(#[a-z0-9-]+)?"]
    found = subprocess.run(search, cwd=ROOT, capture_output=True, text=True)
    if found.returncode == 128:
        pytest.skip("this is no git checkout")
    assert "docs/tutorial.md" in found.stdout
    for path, _, anchor in {reference.partition("#") for reference in found.stdout.split()}:
        assert (ROOT / path).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / path).read_text(), re.M)
            assert anchor in [slugify(case="lower")(it, "-") for it in headings], path


def test_a_text_block_allows_other_numbers_but_no_other_words():
    shown = "Started `box`: 3 nodes, 1.5 GB\naccuracy 0.91"
    assert manual.lacking("Started ...: 1 nodes\naccuracy 0.89", shown) == []
    assert manual.lacking("Stopped `box`\naccuracy 0.89", shown) == ["Stopped `box`"]
