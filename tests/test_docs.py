"""The examples in the docs run and print what is shown, and every public name explains itself."""

import inspect
import pkgutil
import re
import shlex
import shutil

import pytest
import typer
from matplotlib import pyplot

import leastwise as lw
from leastwise.cli.main import app
from tests.support import ROOT, command, examples

PAGES = ["README.md", *(path.relative_to(ROOT).as_posix() for path in sorted(ROOT.glob("docs/**/*.md")))]
ON_AN_ENGINE = re.compile(r"import dask|spark\.read")  # tests/engines runs these


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)])
def test_examples(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code, shown in examples(page):
        if ON_AN_ENGINE.search(code):
            continue
        if language == "python":
            exec(code, names)
            printed = capsys.readouterr().out
        else:
            runs = [command(*shlex.split(line)[1:]) for line in code.splitlines()]
            assert [run.returncode for run in runs] == [0] * len(runs)
            printed = "".join(run.stdout for run in runs)
        assert shown is None or printed == shown
    pyplot.close("all")


def prose(path):
    return re.sub(r"^```.*?^```", "", path.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(path):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    path = ROOT / page
    broken = []
    for link in re.findall(r"\]\((?!http)([^)]+)\)", prose(path)):
        file, _, anchor = link.partition("#")
        target = path.parent / file if file else path
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES if page != "README.md" and f"({page})" not in readme] == []


def test_every_option_is_documented():
    options = {
        name for each in typer.main.get_command(app).commands.values() for part in each.params for name in part.opts
    }
    listed = set(re.findall(r"--[\w-]+", (ROOT / "docs/commands.md").read_text()))
    in_python = re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", (ROOT / "docs/api.md").read_text())))
    assert {name for name in options if name.startswith("--")} <= listed | {
        "--" + name.replace("_", "-") for name in in_python
    }


def test_every_picture_is_drawn_by_an_example():
    code = " ".join(code for page in PAGES for _, code, _ in examples(page))
    assert {path.name for path in ROOT.glob("docs/images/*")} == set(re.findall(r'savefig\("(.+?)"', code))


def test_every_public_name_has_a_docstring():
    public = [getattr(home, name) for home in (lw, lw.plots, lw.sklearn) for name in home.__all__] + [
        lw.textbook.RidgeRegression
    ]
    members = [
        member
        for kind in public
        if inspect.isclass(kind)
        for name, member in inspect.getmembers(kind)
        if name[0] != "_"
        and (inspect.isfunction(member) or inspect.ismethoddescriptor(member) or isinstance(member, property))
    ]
    assert [item for item in public + members if not inspect.getdoc(item)] == []


@pytest.mark.parametrize("page", ["architecture.md", "contributing.md"])
def test_the_modules_that_a_page_names_exist(page):
    package = ROOT / "src" / "leastwise"
    names = re.findall(r"`([a-z_]+)(\.[\w.]+)`", (ROOT / "docs/internals" / page).read_text())
    dotted = [first + rest for first, rest in names if (package / first).is_dir()]
    assert dotted
    for name in dotted:
        pkgutil.resolve_name(f"leastwise.{name}")
