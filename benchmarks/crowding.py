"""The soak's last pass: an ordinary GET among waiting calls, maps and stalled uploads."""

import asyncio
import resource
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmarks.tiles import PROTOCOL, Tiles
from tests.service.rig import TOKEN
from tilescore.local import cores

WAITS, MAPS, UPLOADS = 2000, 100, 20
IDLE_RUNS = 200
MAP_SIZE, MAP_NAMES = 1024, ("prediction", "reference", "error", "slope_error", "rendering")
UPLOAD_MIB, SENT_MIB = 256, 64
MOST_SLOWDOWN, MOST_BYTES = 3, 1e9
GETS, PATIENCE = 300, 300


def time_gets(rig, path, go_on=None):
    """The milliseconds of GETs, 10 ms apart: `GETS` of them, or as many as fit while `go_on()`."""
    times, deadline = [], time.monotonic() + PATIENCE
    with rig.http() as http:
        while (go_on() if go_on else len(times) < GETS) and time.monotonic() < deadline:
            start = time.perf_counter()
            http.get(path).raise_for_status()
            times.append((time.perf_counter() - start) * 1e3)
            time.sleep(0.01)
    return times


def time_gets_under_cpu_load(rig, path):
    spin = f"import time\nend = time.time() + {PATIENCE}\nwhile time.time() < end: pass"
    with ExitStack() as stack:
        for _ in range(cores()):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", spin])).kill)
        return time_gets(rig, path)


async def request(rig, line, size=0):
    """A connection on which a request's head has been sent."""
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.port)
    head = f"{line} HTTP/1.1\r\nHost: soak\r\nAuthorization: Bearer {TOKEN}\r\nConnection: close"
    writer.write(f"{head}\r\nContent-Length: {size}\r\n\r\n".encode())
    return reader, writer


async def status(reader, writer):
    response = await reader.read()
    writer.close()
    return int(response.split(maxsplit=2)[1])


async def crowd(rig, path, idle):
    """The GETs' times with the waits alone and with all three, and what became of the crowd."""
    loop = asyncio.get_running_loop()
    waits = [await request(rig, f"GET {idle[n % len(idle)]}?wait=600") for n in range(WAITS)]
    waits = [asyncio.create_task(status(*connection)) for connection in waits]
    await asyncio.to_thread(time_gets, rig, path)  # Meanwhile, they all begin to wait.
    used, start = rig.processor_seconds()["api"], time.monotonic()
    await asyncio.sleep(5)
    share = (rig.processor_seconds()["api"] - used) / (time.monotonic() - start)
    print(f"{WAITS:,} waiting calls take {share:.1%} of a core")
    times = {"waits": await asyncio.to_thread(time_gets, rig, path)}

    uploads = []
    for run in idle[:UPLOADS]:
        uploads.append(await request(rig, f"PUT {run}/tiles/t00000", UPLOAD_MIB << 20))
    for _ in range(SENT_MIB):
        for _, writer in uploads:
            writer.write(bytes(1 << 20))
            await writer.drain()
    uploads = [asyncio.create_task(status(*connection)) for connection in uploads]

    lines = [f"GET {path}/tiles/t{n % 4:05}/maps/{MAP_NAMES[n % 5]}.png" for n in range(MAPS)]
    maps, start = (
        asyncio.gather(*[status(*await request(rig, line)) for line in lines]),
        time.monotonic(),
    )
    with ThreadPoolExecutor(1) as pool:
        times["all"] = await loop.run_in_executor(
            pool, time_gets, rig, path, lambda: not maps.done()
        )
    print(f"{MAPS} maps took {time.monotonic() - start:.1f} s")
    held = not any(call.done() for call in waits + uploads)

    with rig.http() as http:
        for run in idle:
            (await asyncio.to_thread(http.post, f"{run}/cancel")).raise_for_status()
    ends = [
        Counter(await calls) for calls in (asyncio.gather(*waits), maps, asyncio.gather(*uploads))
    ]
    print("statuses of the waits, the maps and the uploads:", *map(dict, ends))
    return times, held and ends == [{200: WAITS}, {200: MAPS}, {408: UPLOADS}]


def crowded_pass(rig, client, folder):
    """Whether an ordinary GET was too slow, the API too large, or any call wrongly answered."""
    # The server has started with the usual limit, and has to raise its own.
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < WAITS + MAPS + 500:
        sys.exit(f"This needs {WAITS + MAPS + 500:,} open files, and `ulimit -Hn` is {hard:,}.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    tiles = Tiles(folder, MAP_SIZE, 4)
    client.create_benchmark("crowd", tiles.references, PROTOCOL)
    with client.run("crowd", model="m", version="1") as run:
        for tile, values in tiles.fresh():
            run.put(tile, values)
    run.wait(PATIENCE)
    path = f"/v1/runs/{run.id}"
    idle = [
        f"/v1/runs/{client.run('crowd', model='idle', version=str(n)).id}" for n in range(IDLE_RUNS)
    ]
    with rig.http() as http:
        for name in MAP_NAMES:  # Loads the kernels.
            http.get(f"{path}/tiles/t00000/maps/{name}.png").raise_for_status()

    alone, loaded = time_gets(rig, path), time_gets_under_cpu_load(rig, path)
    times, is_right = asyncio.run(asyncio.wait_for(crowd(rig, path, idle), 2 * PATIENCE))
    rows = {
        "alone": alone,
        "under CPU load": loaded,
        "among the waits": times["waits"],
        "among all": times["all"],
    }
    for name, samples in rows.items():
        print(
            f"a GET {name}: median {statistics.median(samples):.1f} ms, mean "
            f"{statistics.mean(samples):.1f}, slowest of {len(samples)} {max(samples):.0f}"
        )
    # The mean, since a median would hide one GET that waited for all the maps.
    slowdown = statistics.mean(times["all"]) / statistics.mean(loaded)
    peak = rig.memory("VmHWM")[0] * 2**20
    print(f"crowded: {slowdown:.1f} times the mean under CPU load; API at most {peak / 1e6:.0f} MB")
    return slowdown > MOST_SLOWDOWN or peak >= MOST_BYTES or not is_right
