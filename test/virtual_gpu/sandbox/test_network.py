"""A program on the virtual GPU reaches what the command started, and nothing else."""

import contextlib
import hashlib
import http.server
import json
import socket
import threading
from pathlib import Path

import pytest
from sandboxed import dry_python, dry_shell

COMMIT = "c0" * 20
FILES = {"config.json": b"{}", "onnx/weights.bin": bytes(range(256)) * 12_000}


class Recorder(http.server.BaseHTTPRequestHandler):
    """Serves me/model as the Hub would, and notes every request."""

    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers["Authorization"]))
        name = self.path.split("/", 5)[-1]
        if self.path.startswith("/cdn/"):
            self.answer(200, FILES[self.path[5:]], ETag='"of the cdn"')
        elif self.command == "GET" and self.path.endswith("/config.json"):
            self.answer(200, FILES[name])  # As a mirror does, with no tag.
        elif "/resolve/" in self.path and name in FILES:
            about = {
                "X-Repo-Commit": COMMIT,
                "X-Linked-Etag": hashlib.sha256(FILES[name]).hexdigest(),
            }
            self.answer(
                302, Location=f"http://localhost:{self.server.server_port}/cdn/{name}", **about
            )
        elif self.path.startswith("/api/models/me/model/tree/main"):
            listed = [{"type": "file", "path": name, "size": 2, "oid": "0"} for name in FILES]
            self.answer(200, json.dumps(listed).encode())
        else:
            self.answer(404, **{"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_POST = do_PUT = do_GET

    def answer(self, status, body=b"", **headers):
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))


@pytest.fixture
def server():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


POSTS = """
    import http.client, sys
    for step in range(3):
        try:
            connection = http.client.HTTPConnection("localhost", int(sys.argv[1]))
            connection.request("POST", "/log", "0.0")
            print(connection.getresponse().status)
        except OSError:
            print("went on")
"""


def test_a_refused_connection_is_reported_once_with_its_line(tmp_path, server):
    result = dry_python(tmp_path, POSTS, server.server_port)
    assert (result.stdout, server.requests) == ("went on\n" * 3, [])
    [line] = (line for line in result.stderr.splitlines() if "refused" in line)
    assert f"a connection to localhost:{server.server_port}, from <string>:5. " in line
    assert "--allow-network" in line


def test_allow_network_lets_it_through_and_says_so(tmp_path, server):
    result = dry_python(tmp_path, POSTS, server.server_port, flags=["--allow-network"])
    assert len(server.requests) == 3
    assert result.stderr.startswith("opmem: with --allow-network")


def test_a_program_that_is_not_python_is_named(tmp_path, server):
    script = f"bash -c 'echo GET / > /dev/tcp/127.0.0.1/{server.server_port}' 2>&1 || true"
    result = dry_shell(tmp_path, script)
    assert f"connection to 127.0.0.1:{server.server_port}, from bash." in result.stderr
    assert server.requests == []


def test_datagrams_and_unix_sockets_reach_nothing_outside(tmp_path):
    source = """
        import contextlib, socket, sys
        address = ("127.0.0.1", int(sys.argv[1]))
        datagrams = socket.socket(type=socket.SOCK_DGRAM)
        datagrams.sendto(b"0.0", address), datagrams.sendmsg([b"0.0"], [], 0, address)
        datagrams.connect(address), datagrams.send(b"0.0")
        for name in ("log.sock", "\\0" + sys.argv[2]):
            with contextlib.suppress(OSError):
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"0.0", name)
    """
    name = f"opmem-test-{hash(tmp_path)}"
    addresses = [("127.0.0.1", 0), "log.sock", f"\0{name}"]
    with contextlib.ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        sockets = []
        for address in addresses:
            family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
            sockets.append(stack.enter_context(socket.socket(family, socket.SOCK_DGRAM)))
            sockets[-1].bind(address)
        port = sockets[0].getsockname()[1]
        result = dry_python(tmp_path, source, port, name)
        for each in sockets:
            with pytest.raises(BlockingIOError):
                each.recv(9, socket.MSG_DONTWAIT)
    assert result.stderr.count(f"connection to 127.0.0.1:{port}") == 1
    assert "connection to log.sock" in result.stderr
    assert f"connection to @{name}" in result.stderr


def test_the_commands_own_processes_talk_to_each_other(tmp_path):
    source = """
        import multiprocessing, os, socket
        os.makedirs(folder := "deep/" * 15)
        for family, kind, address in [
            (socket.AF_INET, socket.SOCK_STREAM, ("", 0)),
            (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            (socket.AF_UNIX, socket.SOCK_STREAM, folder + "own.sock"),
            (socket.AF_UNIX, socket.SOCK_STREAM, f"\\0own-{os.getpid()}"),
        ]:
            own = socket.socket(family, kind)
            own.bind(address)
            if kind == socket.SOCK_STREAM:
                own.listen()
            if os.fork() == 0:
                other = socket.socket(family, kind)
                other.connect(own.getsockname() if family == socket.AF_INET else address)
                other.send(b"heard")
                os._exit(0)
            assert os.wait()[1] == 0
            print((own.accept()[0] if kind == socket.SOCK_STREAM else own).recv(9).decode())
        with multiprocessing.Manager() as manager:
            print(manager.list(["heard"])[0])
    """
    result = dry_python(tmp_path, source)
    assert result.stdout == "heard\n" * 5
    assert "refused" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_hub_downloads_are_kept_and_uploads_reach_nothing(tmp_path, server):
    source = """
        import huggingface_hub as hub, os
        for cache in (None, "own-cache"):
            hub.hf_hub_download("me/model", "config.json", cache_dir=cache)
            path = hub.hf_hub_download("me/model", "onnx/weights.bin", cache_dir=cache)
            print(os.path.getsize(path))
        open(path, "w").write("made-up")
        print(*(each.path for each in hub.get_paths_info("me/model", ["config.json", "none"])))
        hub.create_repo("model", exist_ok=True)
        hub.upload_file(repo_id="me/model", path_or_fileobj=b"0", path_in_repo="config.json")
        try:
            hub.delete_repo("me/model")
        except hub.errors.HfHubHTTPError as error:
            print(error.response.status_code)
    """
    env = {"HF_ENDPOINT": server.url, "HF_HOME": tmp_path / "home", "HF_TOKEN": "mine"}
    result = dry_python(tmp_path, source, env=env)
    size = str(len(FILES["onnx/weights.bin"]))
    assert result.stdout.split() == [size, size, "config.json", "403"]
    assert "skipped an upload to me/model on the Hub, from <string>:9." in result.stderr
    assert {method for method, _, _ in server.requests} == {"GET", "HEAD"}
    for _, path, token in server.requests:
        assert token == (None if path.startswith("/cdn") else "Bearer mine")

    import huggingface_hub

    for cache in (tmp_path / "home/hub", tmp_path / "own-cache"):
        for name, data in FILES.items():
            kept = huggingface_hub.try_to_load_from_cache("me/model", name, cache)
            assert Path(kept).read_bytes() == data
    assert not list(tmp_path.rglob("*.incomplete"))


def test_trackers_run_offline(tmp_path, server):
    source = """
        import comet_ml, mlflow, sys, wandb
        wandb.login()
        with wandb.init(project="mine", mode="online") as tracked:
            tracked.log({"loss": 0.0})
        mlflow.set_tracking_uri(sys.argv[1])
        mlflow.set_experiment("mine")
        with mlflow.start_run():
            mlflow.log_metric("loss", 0.0)
            mlflow.log_text("0.0", "notes.txt")
        for start in (comet_ml.start, comet_ml.Experiment):
            experiment = start(api_key="mine", project_name="mine")
            experiment.log_metric("loss", 0.0)
            experiment.end()
    """
    env = {"WANDB_BASE_URL": server.url, "COMET_URL_OVERRIDE": server.url, "HOME": tmp_path}
    env |= {"WANDB_API_KEY": "0" * 40, "COMET_AUTO_LOG_ENV_DETAILS": 0}
    result = dry_python(tmp_path, source, server.url, env=env, flags=["-o", tmp_path / "kept"])
    assert server.requests == []
    assert "refused" not in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["kept"]
