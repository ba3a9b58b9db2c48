"""A made-up S3 whose bucket does not exist at first."""

import pytest

from rankscope.storage import Access, S3Keys
from rankscope.storage.s3 import S3Store
from rankscope.storage.store import StorageRefused
from tests.e2e.relay import Relay


def test_a_bucket_that_is_created_after_a_failed_run_is_signed_for_in_its_own_region():
    region = None

    def answer(request):
        request.rfile.read(int(request.headers.get("Content-Length", 0)))
        signature = f"{request.headers.get('Authorization')}{request.path}"
        if region is None:
            request.reply(404, [], b"<Error><Code>NoSuchBucket</Code></Error>")
        elif region not in signature:
            refusal = f"<Error><Code>AuthorizationHeaderMalformed</Code><Region>{region}</Region></Error>"
            request.reply(400, [], refusal.encode())
        elif request.command == "GET":
            request.reply(404, [], b"<Error><Code>NoSuchKey</Code></Error>")
        else:
            request.reply(200, [], b"")

    with Relay() as service:
        service.RequestHandlerClass = type("S3", (service.RequestHandlerClass,), {"do_GET": answer, "do_PUT": answer})
        store = S3Store("profiles", Access(service.url, None, S3Keys("id", "secret")))
        with pytest.raises(StorageRefused, match="NoSuchBucket"):
            store.put_by_grant("plan.json", b"{}", "application/json")
        region = "eu-west-3"
        store.put_by_grant("plan.json", b"{}", "application/json")
        assert region in store.grant("trace").url
