import pytest

from tests.web.site import Site


@pytest.fixture(autouse=True, scope="module")
def _no_proxy():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1,localhost")
        yield


@pytest.fixture(scope="module")
def site(server):
    with Site(server) as opened:
        yield opened


@pytest.fixture(autouse=True)
def _web_stack_logs_no_error(caplog):
    yield
    assert not [record for record in caplog.get_records("call") if record.name in ("uvicorn.error", "asyncio")]
