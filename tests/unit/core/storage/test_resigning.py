import pytest

from rankscope.storage import Access, S3Keys
from rankscope.storage.resigning import resigner
from rankscope.storage.s3 import S3Store


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Before it signs, a store would ask the service for the bucket's region."""
    monkeypatch.setattr(S3Store, "_learn_region", lambda *_: None)


@pytest.mark.parametrize(
    "options",
    [
        {"region": "eu-west-1"},
        {"endpoint": "http://127.0.0.1:9000", "s3_keys": S3Keys("id", "secret", "a/token+with=signs")},
        {"region": "us-east-1", "server_side_encryption": "aws:kms", "kms_key_id": "arn:aws:kms:us-east-1:1:key/k"},
    ],
)
def test_it_reproduces_boto3_s_signature_and_only_with_the_right_secret(options):
    key = "team/a+b=c@d,é/trace.json.gz"
    grant = S3Store("profiles", Access(**{"s3_keys": S3Keys("id", "secret")} | options)).grant(key)
    assert "/other?" in resigner(grant.url, key, grant.headers, "secret")("other")
    assert resigner(grant.url, key, grant.headers, "renewed") is None


@pytest.mark.parametrize(
    ("endpoint", "start"),
    [
        ("https://s3.example.com", "https://s3.example.com/profiles/key?"),
        ("https://obs.cn-north-4.myhuaweicloud.com", "https://profiles.obs.cn-north-4.myhuaweicloud.com/key?"),
    ],
)
def test_the_bucket_is_in_the_path_unless_the_service_refuses_that(endpoint, start):
    store = S3Store("profiles", Access(endpoint, "cn-north-4", S3Keys("id", "secret")))
    assert store.grants(["first", "key"])[1].url.startswith(start)
