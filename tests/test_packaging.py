import tomllib

from tests.support import ROOT


def test_the_light_install_asks_for_nothing_that_the_whole_does_not():
    whole, light = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "light")
    )

    def requirements(project):
        groups = project["dependencies"], *project["optional-dependencies"].values()
        return {line for group in groups for line in group}

    assert requirements(light) <= requirements(whole) and light["scripts"] == whole["scripts"]
