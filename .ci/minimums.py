"""Print each lower bound in pyproject.toml that users can meet, as an exact requirement for pip."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))["project"]
extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["sklearn"] + extras["plot"]:
    versions, separator, marker = requirement.partition(";")
    print(versions.replace(">=", "==") + separator + marker)
