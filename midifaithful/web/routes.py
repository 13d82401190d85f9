"""The handlers under `/api/`. They call the library, and serialize what it returns."""

from typing import Annotated
from urllib.parse import quote

import numpy as np
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from ..analysis.chord_symbols import KEY_COUNT, format_key
from ..analysis.tables import ROLES
from ..codec.decode import detokenize
from ..generation.new_notes import extract_notes
from ..generation.song_chart import format_song_chart
from ..tokens.events import DRUM_KIT
from ..tokens.names import get_instrument_name
from .documents import Document, Version, Workspace
from .job_request import JobRequest
from .jobs import JobRunner
from .serialization import (
    ArrayResponse,
    serialize_document,
    serialize_note_rows,
    serialize_piece,
    serialize_version,
)

MAX_UPLOAD_BYTES = 16 << 20
_DOCUMENT = "/documents/{document_id}"
_VERSION = _DOCUMENT + "/versions/{version_id}"
router = APIRouter(prefix="/api")


def _get_workspace(request: Request) -> Workspace:
    return request.app.state.workspace


def _get_runner(request: Request) -> JobRunner:
    return request.app.state.runner


WorkspaceParameter = Annotated[Workspace, Depends(_get_workspace)]
RunnerParameter = Annotated[JobRunner, Depends(_get_runner)]


def _open_document(workspace: WorkspaceParameter, document_id: str) -> Document:
    return workspace.open_document(document_id)


DocumentParameter = Annotated[Document, Depends(_open_document)]


def _find_version(document: DocumentParameter, version_id: int) -> Version:
    return document.find_version(version_id)


VersionParameter = Annotated[Version, Depends(_find_version)]


@router.get("/status")
def get_status(runner: RunnerParameter) -> Response:
    return ArrayResponse(
        {
            "model": runner.run,
            "max_upload_bytes": MAX_UPLOAD_BYTES,
            "instruments": [*map(get_instrument_name, range(DRUM_KIT)), "Drums"],
            "keys": [format_key(key) for key in range(KEY_COUNT)],
            "roles": ROLES,
        }
    )


@router.get("/pieces")
def list_pieces(workspace: WorkspaceParameter) -> Response:
    pending_count = workspace.catalog.pending_count  # Read first: at 0, the pieces are complete.
    pieces = [serialize_piece(*item) for item in workspace.pieces.items()]
    skipped = workspace.catalog.skipped
    return ArrayResponse({"pieces": pieces, "skipped": skipped, "pending_count": pending_count})


@router.get("/documents")
def list_documents(workspace: WorkspaceParameter) -> Response:
    documents = workspace.list_documents_with_work()
    return ArrayResponse([{"id": document.id, "name": document.name} for document in documents])


@router.post("/documents")
def create_empty_song(workspace: WorkspaceParameter) -> Response:
    return ArrayResponse(serialize_document(workspace.add_empty_song(), None))


@router.post("/uploads")
async def upload_file(
    request: Request, workspace: WorkspaceParameter, name: Annotated[str, Query(max_length=255)]
) -> Response:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > MAX_UPLOAD_BYTES:
            raise HTTPException(413, f"{name}: is over the limit of {MAX_UPLOAD_BYTES >> 20} MiB")
    document = await run_in_threadpool(workspace.add_upload, name, bytes(data))
    return ArrayResponse(serialize_document(document, None))


@router.get(_DOCUMENT)
def get_document(document: DocumentParameter, runner: RunnerParameter) -> Response:
    return ArrayResponse(serialize_document(document, runner.jobs.get(document)))


@router.delete(_DOCUMENT, status_code=204)
def close_document(
    document: DocumentParameter, workspace: WorkspaceParameter, runner: RunnerParameter
) -> None:
    runner.cancel_job(document)
    workspace.close_document(document.id)


@router.post(_DOCUMENT + "/job")
def start_job(document: DocumentParameter, runner: RunnerParameter, job: JobRequest) -> Response:
    runner.start_job(document, job)
    return get_document(document, runner)


@router.post(_DOCUMENT + "/job/cancel")
def cancel_job(document: DocumentParameter, runner: RunnerParameter) -> Response:
    runner.cancel_job(document)
    return get_document(document, runner)


@router.post(_DOCUMENT + "/takes/{version_id}/keep")
def keep_take(document: DocumentParameter, runner: RunnerParameter, version_id: int) -> Response:
    document.keep_take(version_id)
    return get_document(document, runner)


@router.post(_DOCUMENT + "/undo")
def undo_edit(document: DocumentParameter, runner: RunnerParameter) -> Response:
    document.undo_edit()
    return get_document(document, runner)


@router.post(_DOCUMENT + "/redo")
def redo_edit(document: DocumentParameter, runner: RunnerParameter) -> Response:
    document.redo_edit()
    return get_document(document, runner)


@router.get(_VERSION)
def get_version(version: VersionParameter) -> Response:
    return ArrayResponse(serialize_version(version))


@router.get(_VERSION + "/notes/{note_index}")
def get_note_rows(version: VersionParameter, note_index: int) -> Response:
    return ArrayResponse(serialize_note_rows(version.load_tokens(), note_index))


@router.get(_VERSION + "/chords")
def get_chord_chart(version: VersionParameter, first: int, last: int) -> Response:
    return ArrayResponse({"chords": format_song_chart(version.load_tokens(), (first, last))})


@router.get(_VERSION + "/surprise")
def get_surprise(version: VersionParameter, runner: RunnerParameter) -> Response:
    return ArrayResponse({"bits": runner.score_notes(version).astype(np.float64)})


@router.get(_VERSION + "/midi")
def download_song(version: VersionParameter) -> Response:
    return _make_download(version.data, version.file_name)


@router.get(_VERSION + "/new-notes")
def download_new_notes(document: DocumentParameter, version: VersionParameter) -> Response:
    """For a take, the notes that it wrote. For the current version, those of all kept takes."""
    is_kept = version.is_generated if version is document.current else version.is_new
    data = detokenize(extract_notes(version.load_tokens(), is_kept))
    return _make_download(data, version.file_name.removesuffix(".mid") + "-new-notes.mid")


def _make_download(data: bytes, file_name: str) -> Response:
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(file_name)}"}
    return Response(data, media_type="audio/midi", headers=headers)
