"""With no bucket: files are written into the run's folder, laid out as they would be in one."""

import asyncio
import hashlib
from pathlib import Path

from rankscope.records.protocol import Plan
from rankscope.storage.atomic import replacing
from rankscope.storage.location import artifact_path, is_safe_name
from rankscope_sidecar.upload.parts import Source
from rankscope_sidecar.upload.transfer import UploadError


class FolderUploader:
    def __init__(self, folder: Path, plan: Plan) -> None:
        self._folder = folder
        self._plan = plan

    async def send(self, name: str, source: Source) -> tuple[int, str]:
        if not is_safe_name(path := artifact_path(self._plan.pod, self._plan.run, name)):
            raise UploadError("that file name is not allowed.")
        try:
            return await asyncio.to_thread(_write, self._folder / path, source)
        except OSError as error:
            raise UploadError(f"could not write to {self._folder}: {error.strerror}.") from None


def _write(target: Path, source: Source) -> tuple[int, str]:
    size, digest = 0, hashlib.sha256()
    with replacing(target) as partial, partial.open("wb") as file:
        for chunk in source():
            digest.update(chunk)
            size += file.write(chunk)
    return size, digest.hexdigest()
