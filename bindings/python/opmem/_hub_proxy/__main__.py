"""Fetches from the Hugging Face Hub for a program in the sandbox, with GET and HEAD alone.

It runs outside the sandbox. Its standard input is the listening socket, and its argument is the
sandbox's scratch folder.
"""

from __future__ import annotations

import http.client
import http.server
import json
import os
import posixpath
import re
import signal
import socket
import ssl
import sys
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opmem._hub_proxy.cache import Caches
else:
    from cache import Caches

_HUB = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
_SENT = ("Accept", "Authorization", "Range", "User-Agent")
# Hop-by-hop headers, and those that would make the client bypass this proxy.
_DROPPED = re.compile("connection|keep-alive|transfer-encoding|location|x-xet-.*", re.IGNORECASE)
_ABOUT_THE_FILE = ("X-Repo-Commit", "X-Linked-Etag", "X-Linked-Size")
_PATHS_INFO = re.compile("(/api/.*)/paths-info/([^/?]+)")
_SECONDS = 300


class _Redirects(urllib.request.HTTPRedirectHandler):
    """The Hub describes a large file in its redirect, which the client will not see."""

    def __init__(self) -> None:
        self.headers: dict[str, str] = {}

    def redirect_request(self, *given: Any) -> urllib.request.Request:
        request, _, _, _, headers, url = given
        self.headers.update({name: headers[name] for name in _ABOUT_THE_FILE if name in headers})
        sent = dict(request.headers)
        if urllib.parse.urlsplit(url)[:2] != urllib.parse.urlsplit(_HUB)[:2]:
            sent.pop("Authorization", None)
        return urllib.request.Request(url, headers=sent, method=request.get_method())

    def http_error_308(self, request: Any, body: Any, _: int, *rest: Any) -> Any:
        return self.http_error_302(request, body, 307, *rest)  # Python 3.10 lacks it.


class _Handler(http.server.BaseHTTPRequestHandler):
    caches: Caches
    tls = ssl.create_default_context(cafile=os.environ.get("REQUESTS_CA_BUNDLE"))

    def _fetch(self, method: str, path: str) -> Any:
        redirects = _Redirects()
        opener = urllib.request.build_opener(
            redirects, urllib.request.HTTPSHandler(context=self.tls)
        )
        headers = {name: self.headers[name] for name in _SENT if name in self.headers}
        request = urllib.request.Request(f"{_HUB}/{path.lstrip('/')}", None, headers, method=method)
        try:
            response = opener.open(request, timeout=_SECONDS)
        except urllib.error.HTTPError as error:
            response = error
        for name, value in redirects.headers.items():
            del response.headers[name]
            response.headers[name] = value
        return response

    def do_GET(self) -> None:
        with self._fetch(self.command, self.path) as response:
            self.send_response_only(response.status)
            for name, value in response.headers.items():
                if not _DROPPED.fullmatch(name):
                    is_page = name.lower() == "link"
                    own = f"http://{self.headers['Host']}"
                    self.send_header(name, value.replace(_HUB, own) if is_page else value)
            self.end_headers()
            if self.command == "GET":
                for piece in self.caches.keeping(response, self._tag_of(response)):
                    self.wfile.write(piece)

    do_HEAD = do_GET

    def _tag_of(self, response: Any) -> str:
        """The name of a whole file in the cache. A mirror may give it only to HEAD."""
        if response.status != 200 or "/resolve/" not in self.path:
            return ""
        with self._fetch("HEAD", self.path) as about:
            tag: str = about.headers.get("X-Linked-Etag") or about.headers.get("ETag", "")
        return tag.removeprefix("W/").strip('"')

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.command == "POST" and (asked := _PATHS_INFO.fullmatch(self.path)):
            self._describe_paths(f"{asked[1]}/tree/{asked[2]}", body.decode())
        else:
            self._answer(403, {"error": "opmem's sandbox only downloads from the Hub"})

    do_PUT = do_PATCH = do_DELETE = do_POST

    def _describe_paths(self, tree: str, form: str) -> None:
        """`datasets` asks about files with a POST. Their folders' listings have the answer."""
        paths = urllib.parse.parse_qs(form).get("paths", [])
        found = []
        for folder in {posixpath.dirname(path) for path in paths}:
            page: str | None = f"{tree}/{urllib.parse.quote(folder, safe='')}".rstrip("/")
            while page:
                with self._fetch("GET", page) as response:
                    if response.status == 200:
                        found += [each for each in json.load(response) if each["path"] in paths]
                    following = re.search('<([^>]*)>; rel="next"', response.headers.get("Link", ""))
                    page = following and following[1].removeprefix(_HUB)
        self._answer(200, found)

    def _answer(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class _Server(http.server.ThreadingHTTPServer):
    def handle_error(self, request: Any, client_address: Any) -> None:
        """The client sees its connection end, and falls back on its cache as it would."""
        if not isinstance(sys.exc_info()[1], (OSError, http.client.HTTPException)):
            super().handle_error(request, client_address)


def main() -> None:
    _Handler.caches = Caches(Path(sys.argv[1], "files"))
    server = _Server(("", 0), _Handler, bind_and_activate=False)
    server.socket = socket.socket(fileno=0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        server.serve_forever()
    finally:
        _Handler.caches.close()


if __name__ == "__main__":
    main()
