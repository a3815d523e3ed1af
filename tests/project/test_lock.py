import re
import tomllib
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_lock_names_public_addresses_only():
    """uv records whichever index or folder of wheels it was run with."""
    text = (ROOT / "uv.lock").read_text()
    sources = {str(package["source"]) for package in tomllib.loads(text)["package"]}
    assert sources == {"{'registry': 'https://pypi.org/simple'}", "{'editable': '.'}"}
    assert set(re.findall(r"\w+://[^/\"]*", text)) == {"https://pypi.org", "https://files.pythonhosted.org"}


def test_the_lock_has_the_projects_requirements():
    (locked,) = [
        p for p in tomllib.loads((ROOT / "uv.lock").read_text())["package"] if p["name"] == "pyrometer"
    ]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = [*project["dependencies"], *chain(*project["optional-dependencies"].values())]
    assert {need["name"] + need.get("specifier", "") for need in locked["metadata"]["requires-dist"]} == {
        re.sub(r"\[.*\]", "", need) for need in wanted
    }
