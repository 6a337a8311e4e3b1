"""MLflow's own web app, with one more page, which `octavo ui` opens first.

MLflow forgets a shared view on Back or a reload, and only remembers what the browser has stored. So this page stores
our view there, unless the person has arranged the columns already, and goes on to the runs.
"""

import json
from string import Template

from mlflow.server.fastapi_app import app
from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Route

from octavo.tracking.store import view

_PAGE = Template("""<!doctype html><title>Octavo</title><script>
const stored = JSON.parse(localStorage.getItem($key) || "{}");
if (!stored.columnOrder?.length) localStorage.setItem($key, JSON.stringify({...stored, ...$state}));
location.replace($runs);
</script>""")


def _welcome(request: Request) -> HTMLResponse:
    experiment = str(request.path_params["experiment"])
    parts = {
        "key": f'MLflowLocalStorage-1.1-ExperimentPage-["{experiment}"]-ReactComponentState',
        "state": view.state(),
        "runs": view.runs_page(experiment),
    }
    return HTMLResponse(_PAGE.substitute({name: json.dumps(part) for name, part in parts.items()}))


app.router.routes.insert(0, Route(view.WELCOME.format("{experiment:int}"), _welcome))  # ahead of MLflow's catch-all
