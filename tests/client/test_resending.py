"""Refusals that only ask for the same upload again are no failure of the client or a command."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from itertools import count

import pytest
from sqlalchemy import insert, update

from tests.service import servers
from tests.service.proxy import proxy
from tests.service.terrain import PROTOCOL, predictions, references, unique, write
from tilescore import Client
from tilescore.service.database import CLOCK, Database
from tilescore.service.tables import Discard

_offsets = count(700)


@pytest.mark.parametrize("way", ["put", "submit", "benchmark create"])
def test_a_raster_is_sent_again_while_its_deleted_copy_is_being_freed(embedded, tmp_path, way):
    files, name = predictions(dict.fromkeys("abc", offset := next(_offsets))), unique()
    folder, log = write(tmp_path / "files", files), embedded.folder / "serve.log"
    digest = sha256(files["b.npy"]).hexdigest()
    database = Database(embedded.folder / "data" / "tilescore.db")

    def command(*arguments):
        variables = servers.environment(tmp_path, url=embedded.url, token=embedded.token)
        subprocess.run([*servers.TILESCORE, *arguments], env=variables, check=True)

    def send():
        if way == "put":
            with client.run(name, model="m", version="1") as run:
                for file, data in files.items():
                    run.put(file.removesuffix(".npy"), data)
        elif way == "submit":
            command("submit", folder, "--benchmark", name, "--model", "m", "--version", "1")
        else:
            settings = "--protocol", "terrain-metric", "--set", "pixel_size=1"
            command("benchmark", "create", name, folder, *settings, "--set", "metrics=[rmse]")
            client.submit(tmp_path / "truth", name, model="m", version="1")

    def refusals():
        return log.read_text().count('"status":503')

    with embedded.client() as client, ThreadPoolExecutor() as pool:
        client.create_benchmark(name, write(tmp_path / "truth", references()), PROTOCOL)
        with database.write() as session:
            session.execute(insert(Discard).values(digest=digest, state="erasing", due=CLOCK + 600))
        before, sending = refusals(), pool.submit(send)
        servers.until(lambda: sending.done() or refusals() > before)
        with database.write() as session:
            session.execute(update(Discard).where(Discard.digest == digest).values(due=0))
        database.engine.dispose()
        sending.result()
        [made] = client.runs(name)

        assert client.get_run(made.id).wait().metrics["rmse"].value == pytest.approx(offset)
        assert refusals() > before


def test_a_proxys_timeout_of_a_request_is_tried_again(embedded):
    refusals = [(408, "RequestTimeout")]
    with (
        proxy(embedded.url, lambda *_: refusals and refusals.pop()) as url,
        Client(url, embedded.token) as client,
    ):
        assert (client.runs(model="absent"), refusals) == ([], [])
