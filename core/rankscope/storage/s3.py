"""Amazon S3 and the services that speak its API."""

import re
import ssl
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit
from xml.etree import ElementTree

import boto3
import botocore.session
from botocore import exceptions
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies

from rankscope.records.protocol import Grant
from rankscope.retry import is_retryable_status
from rankscope.storage.resigning import resigner
from rankscope.storage.store import (
    GRANT_SECONDS,
    Access,
    NoSuchObject,
    ReadDenied,
    StorageRefused,
    StorageUnavailable,
    VersionChanged,
    unreachable,
)

_RETRYABLE_CODES = {"RequestTimeout", "SlowDown", "Throttling", "OperationAborted"}
_NO_CONDITIONS_CODES = {"NotImplemented", "UnsupportedHeader"}
_SCOPE = re.compile(r"/\d{8}/([^/]+)/s3/aws4_request")
_CONTENTS = re.compile(rb"<Contents>.*?</Contents>", re.DOTALL)
_PATTERN_SECONDS = 5.0
_TIMEOUTS = (5, 30)  # seconds, to connect and to read
# Huawei OBS, Alibaba OSS and Tencent COS refuse a bucket in the path, which the other look-alikes need.
_BY_HOST_ONLY = (".myhuaweicloud.com", ".myhuaweicloud.eu", ".aliyuncs.com", ".myqcloud.com")
_ENCRYPTION_HEADERS = {
    "ServerSideEncryption": "x-amz-server-side-encryption",
    "SSEKMSKeyId": "x-amz-server-side-encryption-aws-kms-key-id",
}


def _by_path(endpoint: str | None) -> bool:
    return endpoint is not None and not (urlsplit(endpoint).hostname or "").endswith(_BY_HOST_ONLY)


def _read_listing(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: object) -> None:
    """botocore takes five seconds over a large run's objects, mostly for fields that nobody reads."""
    if response_dict["status_code"] == 200:
        with suppress(ElementTree.ParseError):  # botocore then names the fault
            customized_response_dict["Contents"] = [
                {"Key": item.findtext("{*}Key"), "Size": int(item.findtext("{*}Size") or 0)}
                for item in ElementTree.fromstring(response_dict["body"]).iterfind("{*}Contents")
            ]
            response_dict["body"] = _CONTENTS.sub(b"", response_dict["body"])


class _NoConditions(StorageRefused):
    pass


def _refusal(failed: str, status: int, code: str, is_read: bool = False) -> Exception:
    """The service's own message may quote the key id or the signature, so only its code is passed on."""
    message = f"{failed}: the service answered {status} {code}."
    if code == "NoSuchKey":
        return NoSuchObject(message)
    if is_read and (status, code) == (403, "AccessDenied"):
        return ReadDenied(message)
    if status == 412 or code == "ConditionalRequestConflict":
        return VersionChanged(message)
    if status == 501 or code in _NO_CONDITIONS_CODES:
        return _NoConditions(message)
    return (StorageUnavailable if is_retryable_status(status) or code in _RETRYABLE_CODES else StorageRefused)(message)


class S3Store:
    def __init__(self, bucket: str, access: Access) -> None:
        self._bucket = bucket
        self._endpoint = access.endpoint
        self._learning = threading.Lock()
        self._knows_region = self._wants_bare_etags = False
        self._pattern: tuple[float, Callable[[str], str] | None] = (0, None)  # until when it is used, and how
        encryption = {"ServerSideEncryption": access.server_side_encryption, "SSEKMSKeyId": access.kms_key_id}
        self._encryption = {name: value for name, value in encryption.items() if value}
        self._grant_headers = {_ENCRYPTION_HEADERS[name]: value for name, value in self._encryption.items()}
        self._ca_file = tempfile.NamedTemporaryFile("w", buffering=1, suffix=".pem") if access.ca else None  # noqa: SIM115
        if self._ca_file:
            try:
                ssl.create_default_context(cadata=access.ca)
            except (ssl.SSLError, TypeError):
                raise StorageRefused("The Secret's ca.crt holds no PEM certificate.") from None
            self._ca_file.write(f"{access.ca}\n")
        keys, core = access.s3_keys, botocore.session.get_session()
        core.register("before-parse.s3.ListObjectsV2", _read_listing)
        with self._errors("open"):
            self._session: Any = boto3.session.Session(
                aws_access_key_id=keys and keys.access_key_id,
                aws_secret_access_key=keys and keys.secret_access_key,
                aws_session_token=keys and keys.session_token,
                botocore_session=core,
            )
            self._verify = self._ca_file.name if self._ca_file else core.get_config_variable("ca_bundle")
            self._client: Any = self._client_in(access.region)

    def _client_in(self, region: str | None) -> Any:
        config = Config(
            signature_version="s3v4",
            s3={"addressing_style": "path" if _by_path(self._endpoint) else "virtual"},
            # Ceph, R2, OBS and others refuse the checksums that boto3 sends by default.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            connect_timeout=_TIMEOUTS[0],
            read_timeout=_TIMEOUTS[1],
            retries={"mode": "standard", "total_max_attempts": 1},  # the callers retry, and say that they wait
            max_pool_connections=32,
        )
        return self._session.client(
            "s3", endpoint_url=self._endpoint, region_name=region, verify=self._verify, config=config
        )

    def _learn_region(self, key: str) -> None:
        """botocore follows a redirect to the bucket's region, but goes on signing URLs for the one it was given.

        The region that it settles on is the one to take. The header that names a region is not: R2 refuses its own.
        """
        with self._learning:
            if self._knows_region:
                return
            regions, events, asker = [], self._client.meta.events, threading.get_ident()

            def note(request: Any, **_: object) -> None:
                if threading.get_ident() == asker:
                    regions.extend(_SCOPE.findall(str(request.headers.get("Authorization"))))

            events.register("before-send.s3.GetObject", note)
            try:
                with suppress(StorageRefused), self._errors("find the region of"):  # only the way there matters
                    self._client.get_object(Bucket=self._bucket, Key=f"{key}.absent")["Body"].close()
            finally:
                events.unregister("before-send.s3.GetObject", note)
            if regions and regions[-1] != self._client.meta.region_name:
                self._client = self._client_in(regions[-1])
            self._knows_region = bool(regions)  # without keys, nothing was sent

    @contextmanager
    def _errors(self, action: str, key: str = "") -> Iterator[None]:
        failed = f"Could not {action} s3://{self._bucket}/{key}"
        try:
            yield
        except exceptions.ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            code = error.response.get("Error", {}).get("Code", "")
            raise _refusal(failed, status, code, is_read=action == "read") from None
        except (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError):
            raise unreachable(self._client.meta.endpoint_url, "no connection") from None
        except exceptions.ReadTimeoutError:
            raise unreachable(self._client.meta.endpoint_url, f"no answer in {_TIMEOUTS[1]} s") from None
        except exceptions.SSLError as error:
            kind = StorageRefused if "CERTIFICATE_VERIFY_FAILED" in str(error) else StorageUnavailable
            raise kind(f"{failed}: {error}.") from None
        except (exceptions.NoCredentialsError, exceptions.ParamValidationError, ValueError) as error:
            # A ValueError quotes the header it refuses, which may hold the key.
            cause = error if isinstance(error, exceptions.BotoCoreError) else "the endpoint or the keys are malformed"
            raise StorageRefused(f"{failed}: {cause}.") from None
        except exceptions.BotoCoreError as error:
            raise StorageUnavailable(f"{failed}: {error}.") from None

    def put(self, key: str, body: bytes, content_type: str) -> None:
        self._put(key, body, content_type)

    def _put(self, key: str, body: bytes, content_type: str, **condition: str) -> str | None:
        with self._errors("write", key):
            etag: str | None = self._client.put_object(
                Bucket=self._bucket, Key=key, Body=body, ContentType=content_type, **self._encryption, **condition
            ).get("ETag")
        return etag

    def put_by_grant(self, key: str, body: bytes, content_type: str) -> None:
        grant = self.grant(key)
        http = URLLib3Session(verify=self._verify or True, proxies=get_environ_proxies(grant.url), timeout=_TIMEOUTS)
        request = AWSRequest("PUT", grant.url, {"Content-Type": content_type, **grant.headers}, body).prepare()
        with self._errors("write", key), closing(http):
            response = http.send(request)
        if response.status_code >= 300:
            # The bucket may yet be created, or have moved, in another region than the one that was signed for.
            self._knows_region, self._pattern = False, (0, None)
            code = response.content.decode(errors="replace").partition("<Code>")[2].partition("</Code>")[0][:60]
            failed = f"Could not write s3://{self._bucket}/{key} through a signed URL, as pods do"
            raise _refusal(failed, response.status_code, code)

    def put_over(self, version: str | None, key: str, body: bytes, content_type: str) -> str | None:
        changed = VersionChanged(f"Someone else has written s3://{self._bucket}/{key}.")
        try:
            if version is None:
                return self._put(key, body, content_type, IfNoneMatch="*")
            return self._put_if_match(version, key, body, content_type)
        except NoSuchObject:  # Amazon's answer to If-Match for an object that has been deleted
            raise changed from None
        except _NoConditions:
            if self.version(key) != version:
                raise changed from None
            return self._put(key, body, content_type)

    def _put_if_match(self, etag: str, key: str, body: bytes, content_type: str) -> str | None:
        """HTTP wants the ETag in quotes, but Ceph and Spaces then find that it never matches."""
        bare = etag.strip('"')
        try:
            return self._put(key, body, content_type, IfMatch=bare if self._wants_bare_etags else etag)
        except VersionChanged:
            if self._wants_bare_etags or self.version(key) != etag:
                raise
            version = self._put(key, body, content_type, IfMatch=bare)
            self._wants_bare_etags = True
            return version

    def version(self, key: str) -> str | None:
        with self._errors("read", key):
            try:
                return str(self._client.head_object(Bucket=self._bucket, Key=key)["ETag"])
            except exceptions.ClientError as error:
                # Without the right to list, a missing object is answered with 403.
                if error.response["ResponseMetadata"]["HTTPStatusCode"] in (403, 404):
                    return None
                raise

    def get(self, key: str) -> bytes:
        return b"".join(self.stream(key))

    def stream(self, key: str) -> Iterator[bytes]:
        with self._errors("read", key):
            yield from self._client.get_object(Bucket=self._bucket, Key=key)["Body"].iter_chunks(1 << 20)

    def sizes(self, prefix: str) -> dict[str, int]:
        with self._errors("list", prefix):
            pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self._bucket, Prefix=prefix)
            return {item["Key"]: item["Size"] for page in pages for item in page.get("Contents", ())}

    def folders(self, prefix: str) -> list[str]:
        with self._errors("list", prefix):
            paginator = self._client.get_paginator("list_objects_v2")
            pages = paginator.paginate(Bucket=self._bucket, Prefix=prefix, Delimiter="/")
            return [item["Prefix"][len(prefix) : -1] for page in pages for item in page.get("CommonPrefixes", ())]

    def _sign(self, operation: str, key: str, **parameters: Any) -> str:
        self._learn_region(key)
        with self._errors("sign an upload to", key):
            parameters |= {"Bucket": self._bucket, "Key": key}
            return str(self._client.generate_presigned_url(operation, parameters, ExpiresIn=GRANT_SECONDS))

    def grant(self, key: str) -> Grant:
        headers, (until, sign) = self._grant_headers, self._pattern
        if sign and time.monotonic() < until:
            return Grant(sign(key), headers)
        url = self._sign("put_object", key, **self._encryption)
        with self._errors("sign an upload to", key):
            secret = self._session.get_credentials().get_frozen_credentials().secret_key
        self._pattern = time.monotonic() + _PATTERN_SECONDS, resigner(url, key, headers, secret)
        return Grant(url, headers)

    def grants(self, keys: Sequence[str]) -> list[Grant]:
        return list(map(self.grant, keys))

    def begin_parts(self, key: str) -> str:
        with self._errors("begin an upload to", key):
            return str(
                self._client.create_multipart_upload(Bucket=self._bucket, Key=key, **self._encryption)["UploadId"]
            )

    def grant_part(self, key: str, upload_id: str, number: int) -> Grant:
        return Grant(url=self._sign("upload_part", key, UploadId=upload_id, PartNumber=number))

    def finish_parts(self, key: str, upload_id: str, etags: list[str]) -> None:
        parts = [{"PartNumber": number, "ETag": etag} for number, etag in enumerate(etags, 1)]
        with self._errors("finish an upload to", key):
            self._client.complete_multipart_upload(
                Bucket=self._bucket, Key=key, UploadId=upload_id, MultipartUpload={"Parts": parts}
            )

    def abort_parts(self, prefix: str) -> None:
        with self._errors("abort the uploads to", prefix):
            pages = self._client.get_paginator("list_multipart_uploads").paginate(Bucket=self._bucket, Prefix=prefix)
            for upload in [upload for page in pages for upload in page.get("Uploads", ())]:
                with suppress(self._client.exceptions.NoSuchUpload):
                    self._client.abort_multipart_upload(
                        Bucket=self._bucket, Key=upload["Key"], UploadId=upload["UploadId"]
                    )
