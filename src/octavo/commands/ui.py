"""Opening MLflow's UI on the project's store."""

from collections.abc import Callable

from octavo.core.errors import OctavoError
from octavo.tracking.store import view
from octavo.tracking.store.client import open_store
from octavo.tracking.store.location import locate
from octavo.tracking.ui import server


def ui(port: int, ready: Callable[[str], None], tracking_uri: str | None = None) -> None:
    """Calls `ready` with the address of the runs' page. Unless a server is there already, serves until interrupted."""
    location = locate(tracking_uri)
    if not location.is_server:
        server.check_port(port)
    with open_store(location) as store:
        page = next(map(view.shared_page if location.is_server else view.WELCOME.format, store.experiments()), "/")
    if location.is_server:
        ready(f"{str(location).rstrip('/')}{page}")
        return
    with server.serve(location, port) as process:
        ready(f"http://{server.HOST}:{port}{page}")
        if process.wait() > 0:
            raise OctavoError("MLflow's server stopped. Its messages are above, and `octavo doctor` checks the store.")
