import shutil
import signal

import opmem
import pytest
import torch
import torchvision
from playwright.sync_api import sync_playwright
from support import EVERYTHING, run_python


@pytest.fixture(scope="session")
def resnet18():
    model, x = torchvision.models.resnet18(), torch.randn(2, 3, 64, 64)
    optimizer = torch.optim.Adam(model.parameters())
    model(x).sum().backward()
    with opmem.profile(**EVERYTHING) as prof:
        for _ in range(2):
            loss = model(x).sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return prof


@pytest.fixture(scope="session")
def empty():
    with opmem.profile() as prof:
        pass
    return prof


@pytest.fixture(scope="session")
def killed(tmp_path_factory):
    path = tmp_path_factory.mktemp("killed") / "killed.opmem"
    source = """
        import os, sys, numpy, opmem
        kept = []
        with opmem.profile(trace=sys.argv[1], with_stack=True), opmem.record_function("open"):
            for step in range(6):
                kept.append(numpy.ones(1 << 20) * 2)
                opmem.step()
            os.kill(os.getpid(), 9)
    """
    run_python(source, path, status=-signal.SIGKILL)
    return opmem.load(path)


@pytest.fixture(scope="module")
def browser():
    """For one file only: Playwright keeps an event loop running, in which asyncio.run fails."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium")


@pytest.fixture
def open_page(browser):
    """Opens a file. The test fails if the page has an error or asks for anything else."""
    trouble = []
    context = browser.new_context(viewport={"width": 1280, "height": 900}, offline=True)

    def open_file(path):
        page = context.new_page()
        page.on("pageerror", trouble.append)
        page.on("console", trouble.append)
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request))
        page.goto(path.as_uri())
        return page

    yield open_file
    context.close()
    assert trouble == []
