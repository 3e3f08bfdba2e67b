"""The system's Chromium, kept off the network."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


# Playwright runs an event loop on this thread for as long as it is open, so it must not outlast the module.
@pytest.fixture(scope="module")
def tab():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("needs chromium on PATH")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=executable, args=OFFLINE) as browser,
    ):
        opened = browser.new_context().new_page()
        opened.set_default_timeout(20_000)
        yield opened


@pytest.fixture
def page(tab):
    """A tab in which a script's error, a dialog or a breach of the content security policy fails the test."""
    complaints = []

    def on_console(message):
        if "Content Security Policy" in message.text and message.page is tab:
            complaints.append(message.text)

    listeners = {"pageerror": lambda error: complaints.append(error), "console": on_console}
    listeners["dialog"] = lambda dialog: (complaints.append(dialog.message), dialog.dismiss())
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.goto("about:blank")
    assert complaints == []
