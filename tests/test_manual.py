"""The examples, and the code in the README and the docs, run as they are written."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PRINTS = {
    "quickstart": r"roc_auc +0\.9",
    "separate_signals": r"true mixing: 0\.0",
    "calibrate_spectra": r"R² 0\.9",
    "voice_study": r"(?s)men +majority class.*women +majority class.*PLS +0\..*permutation p = 0\.0",
    "credit_table": r"(?s)AUC on new applications: 0\.8.*Records_yes",
    "odds_ratios": r"selfLR +1\.",
    "learn_penalties": r"0\.[45]\d+ with l2 = 1, 0\.[23]",
    "pls_then_svm": r"accuracy 0\.9",
}
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in page.read_text("utf-8")
]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(example, capsys):
    runpy.run_path(str(example))
    assert re.search(PRINTS[example.stem], capsys.readouterr().out)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_page(page):
    text = page.read_text("utf-8")
    exec(compile("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), page.name, "exec"), {})
    assert all((page.parent / link).exists() for link in re.findall(r"\]\((?!http)([^)#]+)", text))
