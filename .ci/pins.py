"""Print, as pins for pip, the lowest versions that pyproject.toml allows with the given extras."""

import re
import sys
import tomllib

with open("pyproject.toml", "rb") as file:
    project = tomllib.load(file)["project"]
extras = [line for name in sys.argv[1:] for line in project["optional-dependencies"][name]]
for line in project["dependencies"] + extras:
    if not (found := re.match(r"([^>]+)>=([\d.]+)", line)):
        sys.exit(f"{line} states no lowest version")
    print(f"{found[1]}=={found[2]}")
