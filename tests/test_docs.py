import re
import runpy
import shlex

import pytest
from support import ROOT

from polarcam.training.config import load_config

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL))


def run_shell_examples(cli, page):
    lines = [line for line in examples(page, "sh").splitlines() if re.match("polarcam (?!replay)", line)]
    assert lines
    for line in lines:
        assert cli(*shlex.split(line, comments=True)[1:]) == (3 if line.endswith("# status 3") else 0), cli.err


@pytest.mark.slow
def test_the_python_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(examples("docs/python.md", "python"), {})
    assert len(capsys.readouterr().out.splitlines()) == 1 + 13 + 1


@pytest.mark.slow
def test_the_recipes_run_in_order(cli, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_shell_examples(cli, "docs/recipes.md")
    exec(examples("docs/recipes.md", "python"), {})
    printed = capsys.readouterr().out
    assert printed.count("_stokes.npy (256, 320, 3, 3)") == 4
    assert printed.count("DoLP 0.9") == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    ["README.md", "docs/commands.md", "docs/guide.md", "docs/training.md", "docs/polarvsr.md", "docs/estimates.md"],
)
def test_the_shell_examples_run(cli, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "regions.toml").write_text(examples("docs/guide.md", "toml"))
    run_shell_examples(cli, page)


@pytest.mark.slow
def test_the_stress_example_prints_what_its_comments_say(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(code := examples("docs/stress.md", "python"), {})
    assert capsys.readouterr().out.splitlines() == re.findall(r"print.*  # (.*)", code)


def test_the_config_example_loads(tmp_path):
    (tmp_path / "my.toml").write_text(examples("docs/training.md", "toml"))
    assert load_config(str(tmp_path / "my.toml"), {}).stages["demosaic"].steps == 5000


def list_anchors(page):
    """Returns the anchors that GitHub gives a page's headings. It numbers those that repeat."""
    names = [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in re.findall(r"(?m)^#+ (.*)", page)]
    return {name + (f"-{count}" if (count := names[:index].count(name)) else "") for index, name in enumerate(names)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target.read_text("utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_source_files_that_a_page_names_exist(page):
    files = [path.as_posix() for folder in ("polarcam", "tests", "docs") for path in (ROOT / folder).rglob("*.py")]
    for name in re.findall(r"`([\w/]+/\w+\.py)`", page.read_text("utf-8")):
        assert any(path.endswith(f"/{name}") for path in files), name


def test_the_readme_links_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_api_reference_is_complete_and_current():
    script = runpy.run_path(ROOT / "docs" / "make_api.py")
    assert script["find_undocumented"]() == []
    assert script["PAGE"].read_text("utf-8") == script["format_page"](), "Run: python docs/make_api.py"


@pytest.mark.slow
def test_the_export_examples_run(cli, tmp_path, monkeypatch):
    pytest.importorskip("xarray")
    monkeypatch.chdir(tmp_path)
    for name in ("run.mcap", "other.mcap"):
        assert cli("record", name, "--source", "synthetic:224x192", "--frames", 3) == 0
    run_shell_examples(cli, "docs/exports.md")
    run_shell_examples(cli, "docs/datasets.md")
    exec(examples("docs/exports.md", "python"), {})
