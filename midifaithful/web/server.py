"""`Server`: the page and its API on a loopback port."""

import mimetypes
import socket
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from threading import Thread

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles

from ..corpus.catalog import Catalog
from ..errors import MidiFaithfulError, SettingsError
from ..io.output_files import StrPath
from ..io.progress import ProgressCallback
from .access import HOST, AccessControl
from .documents import NotFoundError, Workspace
from .jobs import JobRunner
from .routes import router
from .serialization import ArrayResponse

_DIRECTORY = Path(__file__).parent
_SHUTDOWN_TIMEOUT_SECONDS = 2


class Server:
    """Opens the sources and listens on `port`. Requests wait until `serve_forever` is called.

    Without a `run`, it uses the starter model if torch is installed.
    """

    def __init__(
        self,
        sources: Sequence[StrPath] = (),
        run: StrPath | None = None,
        port: int = 0,
        report: ProgressCallback | None = None,
    ) -> None:
        default_run = "starter" if find_spec("torch") else None
        self.runner = JobRunner(default_run if run is None else str(run))
        if run is not None:
            self.runner.load_model()  # A wrong run is reported at once.
        self._catalog = Catalog(sources, report)
        try:
            self._socket = socket.create_server((HOST, port))
        except OSError as error:
            message = f"port {port} is in use or reserved; --port 0 takes a free one"
            raise SettingsError(message) from error
        # asyncio sets this only on sockets that it creates. Without it, small responses lag 40 ms.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.access = AccessControl(self._socket.getsockname()[1])
        config = uvicorn.Config(
            self._create_app(),
            log_level="warning",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        )
        self._uvicorn = uvicorn.Server(config)

    def serve_forever(self) -> None:
        """Answer requests until Ctrl-C, SIGTERM or `request_shutdown`."""
        Thread(target=self._catalog.compute_missing_attributes, daemon=True).start()
        try:
            with self._socket:
                self._uvicorn.run([self._socket])
        finally:
            self.runner.stop_jobs()

    def request_shutdown(self) -> None:
        self._uvicorn.should_exit = True

    def _create_app(self) -> FastAPI:
        app = FastAPI(openapi_url=None)
        app.state.workspace, app.state.runner = Workspace(self._catalog), self.runner
        app.middleware("http")(self.access.check_request)
        app.exception_handler(MidiFaithfulError)(_report_error)
        app.exception_handler(RequestValidationError)(_report_invalid_request)
        app.include_router(router)
        # Windows' registry may give scripts another type, which browsers refuse to run.
        mimetypes.add_type("text/javascript", ".js")
        app.mount("/sound_font", StaticFiles(directory=_DIRECTORY / "sound_font"))
        app.mount("/", StaticFiles(directory=_DIRECTORY / "static", html=True))
        return app


def _report_error(_: Request, error: MidiFaithfulError) -> Response:
    return ArrayResponse({"detail": str(error)}, 404 if isinstance(error, NotFoundError) else 400)


def _report_invalid_request(_: Request, error: RequestValidationError) -> Response:
    problems = (f"{problem['loc'][-1]}: {problem['msg']}" for problem in error.errors())
    return ArrayResponse({"detail": "; ".join(problems)}, 422)
