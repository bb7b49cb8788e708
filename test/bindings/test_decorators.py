"""A decorated coroutine or generator does what it did undecorated."""

import asyncio
import inspect
import itertools
import sys
import threading
import types
import weakref

import opmem
import pytest

decorate = opmem.record_function("scope")


@types.coroutine
def pause(value):
    return (yield value)


def generator(log):
    try:
        log.append((yield 1))
        log.append((yield 2))
    except KeyError:
        yield "caught"
        log.append(sys.exc_info()[0])
    finally:
        log.append(sys.exc_info()[0])
    return "result"


def stubborn_generator(log):
    try:
        yield 1
    except GeneratorExit:
        yield "ignored"
    log.append(sys.exc_info()[0])


async def coroutine(log):
    return await types.coroutine(lambda: generator(log))()


async def async_generator(log):
    try:
        log.append((yield 1))
        log.append(await pause("waiting"))
        yield 2
    except KeyError:
        yield "caught"
    finally:
        log.append(sys.exc_info()[0])


def finish(step):
    waits = []
    try:
        while True:
            waits.append(step.send(None))
    except StopIteration as stop:
        return waits, stop.value


def outcomes(function, actions):
    log = []
    made = function(log)
    for method, *arguments in [("send", None), *actions, ("close",), ("close",)]:
        try:
            if inspect.isasyncgen(made):
                log.append(finish(getattr(made, "a" + method)(*arguments)))
            else:
                log.append(getattr(made, method)(*arguments))
        except BaseException as error:
            log.append((type(error), error.args, type(error.__context__)))
    return log


@pytest.mark.parametrize("function", [generator, stubborn_generator, coroutine, async_generator])
def test_every_sequence_of_sends_throws_and_closes_has_the_same_outcome(function):
    actions = [("send", "sent"), ("throw", KeyError), ("throw", ValueError), ("close",)]
    actions.append(("throw", GeneratorExit))
    with opmem.profile() as prof:
        for sequence in itertools.product(actions, repeat=3):
            assert outcomes(decorate(function), sequence) == outcomes(function, sequence), sequence
    assert prof.warnings == []


@pytest.mark.parametrize("function", [finish, generator, coroutine, async_generator, pause])
def test_a_function_keeps_its_kind_and_signature(function):
    for ask in (
        inspect.isgeneratorfunction,
        inspect.iscoroutinefunction,
        inspect.isasyncgenfunction,
        inspect.signature,
    ):
        assert ask(decorate(function)) == ask(function)


def test_a_generator_that_was_awaitable_still_is():
    async def main():
        return await decorate(pause)(1)

    assert finish(main()) == ([1], None)


def test_no_argument_or_item_lives_longer():
    alive = weakref.WeakSet()

    def item():
        made = threading.Event()
        alive.add(made)
        return made

    @decorate
    def source(argument):
        del argument
        while True:
            yield item()

    @decorate
    async def stream(argument):
        del argument
        while True:
            yield item()

    @decorate
    async def handler(argument):
        del argument
        while True:
            await pause(None)

    for made in source(item()), handler(argument=None):
        made.send(None)
        made.send(item())
        assert not alive
    made = handler(argument=item())
    made.send(None)
    assert not alive
    made = stream(item())
    finish(made.asend(None))
    finish(made.asend(item()))
    assert not alive


def test_the_loop_closes_an_abandoned_async_generator_once():
    log, kept = [], []

    @decorate
    async def stream():
        try:
            yield
        finally:
            await asyncio.sleep(0)
            log.append("closed")

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, error: log.append(error))
        kept.append(stream())
        await anext(kept[0])

    asyncio.run(main())
    assert log == ["closed"]
