"""The few calls that the operator makes to the API server, on the event loop and with no model classes.

The official client builds an object tree for every pod of a list, which is too slow for a job of a thousand pods.
"""

import os
import ssl
from pathlib import Path
from typing import Any

import aiohttp
import msgspec

from rankscope._retry import is_retryable_status

JSON_PATCH = "application/json-patch+json"


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status  # 0 if there was no answer

    @property
    def is_retryable(self) -> bool:
        return self.status in (0, 401) or is_retryable_status(self.status)  # a token is refused while it is renewed


def server_url() -> str:
    host = os.environ["KUBERNETES_SERVICE_HOST"]
    return f"https://{f'[{host}]' if ':' in host else host}:{os.environ['KUBERNETES_SERVICE_PORT']}"


class Kube:
    def __init__(self, service_account_dir: Path) -> None:
        self._token_file = service_account_dir / "token"
        self._http = aiohttp.ClientSession(
            server_url(),
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=service_account_dir / "ca.crt")),
            timeout=aiohttp.ClientTimeout(total=30, sock_connect=5),
        )

    async def close(self) -> None:
        await self._http.close()

    async def raw(
        self,
        method: str,
        path: str,
        body: object = None,
        query: dict[str, str] | None = None,
        content_type: str = "application/json",
    ) -> bytes:
        headers = {"Authorization": f"Bearer {self._token_file.read_text().strip()}", "Content-Type": content_type}
        data = None if body is None else msgspec.json.encode(body)
        try:
            async with self._http.request(method, path, params=query, data=data, headers=headers) as response:
                content = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(0, f"The API server did not answer: {str(error) or type(error).__name__}") from None
        if response.status >= 300:
            try:
                message = msgspec.json.decode(content)["message"]
            except (msgspec.DecodeError, KeyError, TypeError):
                message = f"The API server answered {response.status}"
            raise ApiError(response.status, message)
        return content

    async def call(self, method: str, path: str, body: object = None, content_type: str = "application/json") -> Any:
        return msgspec.json.decode(await self.raw(method, path, body, content_type=content_type))

    async def find(self, path: str) -> dict[str, Any] | None:
        try:
            found: dict[str, Any] = await self.call("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        return found
