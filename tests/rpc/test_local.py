import pytest

from placemat.rpc.local import LocalCall, LocalChannel
from placemat.rpc.router import Method, Router
from placemat.runtime import fibers
from placemat.runtime.errors import Cancelled, Code, Internal, Unimplemented
from tests.harness import on_fiber


def serving(handle, streams=True):
    router = Router()
    router.methods[b"/Test/Run"] = method = Method(handle, None, streams)
    return router, method


@on_fiber
def test_headers_go_in_and_trailers_come_out():
    def echo(request, call):
        call.trailers.append((b"from", call.region.encode()))
        return request

    responses = LocalChannel(serving(echo, streams=False)[0]).call("/Test/Run", b"hello", {"placemat-region": "here"})
    assert next(responses) == b"hello"
    with pytest.raises(StopIteration) as end:
        next(responses)
    assert end.value.value == {"from": "here"}


@on_fiber
@pytest.mark.parametrize("by_closing", [True, False])
def test_a_cancelled_stream_cleans_up_at_once(by_closing):
    ended = []

    def endless(request, call):
        try:
            while True:
                yield b""
        finally:
            ended.append(True)

    router, method = serving(endless)
    responses = LocalCall(router, "/Test/Run", [], None).responses(b"")
    next(responses)
    if by_closing:
        responses.close()
    else:
        fibers.current().cancel()
        with pytest.raises(Cancelled):
            next(responses)
    assert (ended, method.calls_by_code[Code.CANCELLED], sum(method.calls_by_code)) == ([True], 1, 1)


@on_fiber
def test_a_bug_is_logged_and_told_as_internal(caplog):
    router, _ = serving(lambda request, call: 1 / 0)
    with pytest.raises(Internal, match="ZeroDivisionError"):
        list(LocalCall(router, "/Test/Run", [], None).responses(b""))
    assert "ZeroDivisionError" in caplog.text
    caplog.clear()
    with pytest.raises(Unimplemented, match="Test/Walk"):
        list(LocalCall(router, "/Test/Walk", [], None).responses(b""))
