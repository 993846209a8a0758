"""A proxy that adds a seed: the tiny model slips now and then, and no framework can send one."""

import asyncio
import json
import threading
from contextlib import contextmanager

import aiohttp
from aiohttp import web

PASSED_ON = ("authorization", "x-api-key", "content-type")


def _seeded(text):
    return json.dumps(json.loads(text) | {"seed": 0})


async def _relay_socket(request, upstream):
    await (client := web.WebSocketResponse()).prepare(request)

    async def relay_replies():
        async for message in upstream:
            await client.send_str(message.data)

    replies = asyncio.create_task(relay_replies())
    async for message in client:
        await upstream.send_str(_seeded(message.data))
    replies.cancel()
    return client


async def _relay(request, url):
    headers = {name: request.headers[name] for name in PASSED_ON if name in request.headers}
    async with aiohttp.ClientSession(url, headers=headers) as session:
        if "upgrade" in request.headers:
            return await _relay_socket(request, await session.ws_connect(request.rel_url))
        body = await request.read()
        body = _seeded(body) if body and request.content_type == "application/json" else body
        async with session.request(request.method, request.rel_url, data=body) as reply:
            response = web.StreamResponse(status=reply.status)
            response.content_type = reply.content_type
            await response.prepare(request)
            async for part in reply.content.iter_any():
                await response.write(part)
            return response


@contextmanager
def seeding_proxy(url):
    async def start():
        server = web.Server(lambda request: _relay(request, url), handler_cancellation=True)
        await (runner := web.ServerRunner(server)).setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner

    loop = asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever)).start()
    runner = asyncio.run_coroutine_threadsafe(start(), loop).result()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
