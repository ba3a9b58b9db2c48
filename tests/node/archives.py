"""What is in an image, as `docker save` writes it."""

import gzip
import json
import tarfile


def config_of(archive):
    with tarfile.open(archive) as image:
        [manifest] = json.load(image.extractfile("manifest.json"))
        return json.load(image.extractfile(manifest["Config"]))["config"]


def _layers(archive):
    with tarfile.open(archive) as image:
        [manifest] = json.load(image.extractfile("manifest.json"))
        yield from map(image.extractfile, manifest["Layers"])


def files_of(archive):
    """Of every layer: a file that a later one deletes is still pulled."""
    found = []
    for layer in _layers(archive):
        with tarfile.open(fileobj=layer) as files:
            found += [f"/{member.name.removeprefix('./')}" for member in files if member.isfile() and member.size]
    return found


def compressed_bytes(archive):
    """With gzip's default level, as builders push it."""
    return sum(len(gzip.compress(layer.read(), 6)) for layer in _layers(archive))
