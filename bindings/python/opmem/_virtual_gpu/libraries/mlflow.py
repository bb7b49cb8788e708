"""MLflow, which has no offline mode: a folder in the sandbox takes a tracking server's place."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from opmem._import_watch import ImportWatch


def go_offline() -> None:
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    ImportWatch(["mlflow.tracking._tracking_service.utils"], _replace_servers)


def _replace_servers(name: str) -> None:
    module: Any = sys.modules[name]
    folder = Path(tempfile.gettempdir(), "opmem-mlruns").as_uri()

    def local_store(store_uri: str, **_: Any) -> Any:
        return module._get_file_store(folder)

    for scheme in ("http", "https", "databricks"):
        module._tracking_store_registry.register(scheme, local_store)
