"""Every sh and python block of the manual runs, page by page, and every link leads somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import streampca
from streampca.cli import main
from tests.field_files import write_decades, write_donors, write_field_files, write_wiki
from tests.genotype_files import write_cohorts
from tests.image_files import write_images
from tests.support import PARTS_OF_A_MODEL, planted, write_h5

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
INPUTS = {
    **dict.fromkeys(["inputs", "results"], write_field_files),
    "single-cell": write_donors,
    **dict.fromkeys(["climate", "compression"], write_decades),
    "tables": write_wiki,
    "genotypes": write_cohorts,
    "imaging": write_images,
}


def blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def write_runs(folder):
    (folder / "runs").mkdir(exist_ok=True)
    for day, rows in enumerate(np.split(planted(6000, 64, dtype=np.float32), 3), start=1):
        write_h5(folder / f"runs/day{day}.h5", rows)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_blocks_run(page, tmp_path, monkeypatch):
    INPUTS.get(page.stem, write_runs)(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            done = subprocess.run(["bash", "-euc", code], capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()
    ] == []


def test_the_reference_covers_every_command_flag_and_name():
    words = set(re.findall(r"[\w-]+", (ROOT / "docs/reference.md").read_text()))
    parameters = [each for command in main.commands.values() for each in command.params]
    flags = {flag for each in parameters for flag in each.opts if flag.startswith("-")}
    members = {
        n for kind in (streampca.Model, streampca.Statistics) for n in dir(kind) if n[0] != "_"
    }
    assert {
        *main.commands,
        *flags,
        *streampca.__all__,
        *members,
    } - PARTS_OF_A_MODEL - words == set()
