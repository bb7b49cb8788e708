"""The Hugging Face Hub. The sandbox's proxy refuses uploads, so they are skipped here, and a script
with `push_to_hub=True` goes on."""

from __future__ import annotations

import concurrent.futures
import functools
import sys
from collections.abc import Callable
from typing import Any

from opmem import _sandbox
from opmem._import_watch import ImportWatch
from opmem._virtual_gpu import guesses

_UPLOADS = (
    "create_repo",
    "create_branch",
    "create_tag",
    "create_commit",
    "upload_file",
    "upload_folder",
    "preupload_lfs_files",
)


def go_offline() -> None:
    ImportWatch(["huggingface_hub.hf_api"], _skip_uploads)


def _skip_uploads(name: str) -> None:
    module: Any = sys.modules[name]
    for method in _UPLOADS:
        setattr(module.HfApi, method, _skipped(module, getattr(module.HfApi, method)))
        setattr(module, method, getattr(module.api, method))


def _skipped(module: Any, real: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(real)
    def skip(api: Any, repo_id: str, *_: Any, run_as_future: bool = False, **__: Any) -> object:
        _sandbox.report_upload(repo_id, guesses.place())
        url = f"{api.endpoint}/{repo_id if '/' in repo_id else 'user/' + repo_id}"
        if real.__name__ == "create_repo":
            return module.RepoUrl(url, endpoint=api.endpoint)
        commit = module.CommitInfo(
            commit_url=f"{url}/commit/{'0' * 40}",
            commit_message="Skipped by opmem",
            commit_description="",
            oid="0" * 40,
        )
        if not run_as_future:
            return commit
        future: concurrent.futures.Future[object] = concurrent.futures.Future()
        future.set_result(commit)
        return future

    return skip
