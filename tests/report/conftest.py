import shutil

import pytest

from octavo.jobs.report import write_page
from tests.browser import browser, page  # noqa: F401
from tests.pipeline.projects import Project

# As a folder's name, so with no slash.
AWKWARD = '<img src=x onerror=alert(1)> & "7" $x_{$ [bold] 七'


@pytest.fixture(scope="session")
def result(tmp_path_factory):
    """A real run on handwritten digits, with one class and the layers named as no page would like."""
    project = Project.with_net(tmp_path_factory.mktemp("report"))
    shutil.move(project.root / "data/digits/7", project.root / "data/digits" / AWKWARD)
    project.edit(models={"net": {"classes": [AWKWARD if digit == 7 else str(digit) for digit in range(10)]}})
    project.run_stages()
    found = project.result("net")
    layers = tuple(layer.model_copy(update={"name": f"{layer.name}{AWKWARD}" * 3}) for layer in found.layers)
    return found.model_copy(update={"layers": layers})


@pytest.fixture
def show(page, tmp_path):  # noqa: F811
    def opened(results, skipped=None, models=None):
        page.goto(write_page(results, tmp_path / "report.html", skipped, models).as_uri())
        return page

    return opened
