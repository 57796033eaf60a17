"""`make test-integrations` runs these tests on the installed wheel, with both frameworks."""

import asyncio
import importlib
import inspect
import socket
import sys

import pytest

import edgeser

_NETWORK_EVENTS = {"socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"}
_network_calls = []


def _refuse_network_call(event, arguments):
    if event in _NETWORK_EVENTS and getattr(arguments[0], "family", None) != socket.AF_UNIX:
        _network_calls.append((event, arguments))
        raise OSError(f"tests must not use the network: {event}{arguments}")


sys.addaudithook(_refuse_network_call)


@pytest.fixture(autouse=True)
def check_no_network_call():
    yield
    assert _network_calls == []


@pytest.fixture(scope="session")
def recognizer():
    return edgeser.Recognizer()


@pytest.fixture(params=["pipecat", "livekit"])
def call_type(request):
    module = importlib.import_module(f"benchmarks.voice_agents.{request.param}_call")
    return getattr(module, {"pipecat": "PipecatCall", "livekit": "LiveKitCall"}[request.param])


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run each coroutine test in a new event loop."""
    if inspect.iscoroutinefunction(test := pyfuncitem.obj):
        names = inspect.signature(test).parameters
        asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in names}))
        return True
    return None
