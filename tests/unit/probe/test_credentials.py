"""No credential leaves the pod in an error's text, and the rest of the text stays as it was."""

import json
import sys
from urllib.parse import quote

import pytest

from rankscope_probe import ending, error_text, shield
from rankscope_probe.credentials import scrub

SECRET = "s3cr3t-4711"
RANDOM = "Zq8xK2mP0vB7nW4cR9tY1uL6eH3jD5sA"  # made up, like every credential here


@pytest.mark.parametrize(
    "template",
    [
        "403 for https://reader:{}@data.example.com/7.tar",
        "fatal: 'https://{}@git.example.com/a.git/' not found",
        "redis://:{}@cache:6379/0 is down",
        "Command '['wandb', 'login', '--relogin', '{}']' returned non-zero exit status 1.",
        "db_pw='{}'",
        "postgresql://bob:12345/{}@db/runs",
        "GET https://example.com/a?x=1&X-Amz-Signature={} failed",
        "Max retries exceeded with url: /a/b?sig={} (Caused by Timeout)",
        "reader:{}@tcp(db:3306)/runs",
        "nonnumeric port: '{}@example.com'",
        "Authorization: Bearer {}",
        "{{'Authorization': 'Basic {}', 'Accept': 'x'}}",
        "Invalid header value b'Bearer {}\\n'",
        "Cookie: a=1; session={}",
        "host=db password={} user=me",
        "Server=db;Pwd={};",
        "password: {}",
        "password = 'two words {}' here",
        "password='it\\'s {}'",
        '{{"client_secret":"{}","id":1}}',
        '{{\\"apiKey\\": \\"{}\\"}}',
        "{{b'token': b'{}'}}",
        "env['HF_TOKEN'] = '{}'",
        "AWS_SECRET_ACCESS_KEY={}",
        "X-Api-Key: {}",
        "Invalid token: {}",
        "The token '{}' has expired",
        "auth=('me', '{}')",
        "<SessionToken>{}</SessionToken>",
        "CREATE USER me PASSWORD '{}'",
        "train.py --wandb-api-key {} --lr 1",
        "Command '['tool', '--token', '{}']' returned 1",
        "Command '['curl', '-u', 'me:{}']' returned 1",
        "docker login -u me -p {}",
        "https://hooks.slack.com/services/T0/B0/{}",
        "-----BEGIN RSA PRIVATE KEY-----\nabc\n{}\n-----END RSA PRIVATE KEY-----",
        "-----BEGIN PRIVATE KEY-----\\n{}",
    ],
)
def test_a_credential_is_known_by_its_place(template):
    scrubbed = scrub(template.format(SECRET))
    assert "s3cr3t" not in scrubbed and "4711" not in scrubbed
    assert scrub(scrubbed) == scrubbed


@pytest.mark.parametrize("lead", ["hf_", "ghp_", "sk-proj-", "xoxb-", "AIza", "eyJ", "glpat-", "the token ", "key="])
def test_a_token_is_known_by_its_shape(lead):
    assert RANDOM[-8:] not in scrub(f"refused {lead}{RANDOM} today")


@pytest.mark.parametrize("password", ["a/b+c", "p@ss", "wh?at#", "it's", "a:b"])
def test_a_url_keeps_its_host_and_path_whatever_its_password_holds(password):
    assert scrub(f"no s3://me:{password}@bucket/a.tar, sorry") == "no s3://***@bucket/a.tar, sorry"


@pytest.mark.parametrize(
    "text",
    [
        "CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 79.15 GiB total capacity)",
        'Missing key(s) in state_dict: "encoder.0.weight". Unexpected key: model.layers.0.bias',
        "KeyError: 'token'",
        "token=50257 is out of range, and the token '<|endoftext|>' is unknown",
        "max_tokens=512, token_ids=[1, 2], pad_token='<pad>', eos_token=</s>, tokenizer=bert, token=None",
        "Unexpected token: '}' in the forward pass: tensor(3)",
        "Failed to refresh the token: connection refused",
        "Unable to locate credentials. Basic authentication needs a password or a Bearer token.",
        "password authentication failed for user 'me'",
        "The Secret bucket-credentials has no key AWS_SECRET_ACCESS_KEY.",
        "columns ['token', 'password', 'label'] with key=value",
        "No file matches /data/shard-??.tar. Did you mean /data/a?",
        "hf://datasets/a/b@main/c and https://example.com:443/@me and image:1@sha256:abc, mail me@example.com",
        "[gloo/transport/tcp/pair.cc:547] Connection closed by peer [10.0.0.1]:29500",
        'File "/app/hf_datasets/task-0123456789abcdef0123/auth.py", line 3, in get_token',
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert scrub(text) == text


@pytest.mark.parametrize(
    "piece", ["/", "a", "a:", "://a", "@", "key=", "token ", "key='", "key=(", "\\", "eyJ-", "-u a", "token=;", "key>"]
)
def test_no_text_takes_quadratic_time(piece):
    """Quadratic time would be minutes for each of these."""
    assert scrub(piece * (100_000 // len(piece)) + f"\n\npassword={SECRET}").endswith("password=***")


def raised(text):
    try:
        raise ConnectionError(text)
    except ConnectionError as error:
        return error


def test_the_values_of_secret_variables_and_options_go_in_every_spelling(monkeypatch):
    odd = 'op"en\\ sesame/é'
    secrets = {"PGPASSWORD": odd, "MY_SERVICE_KEY": "plainwords\n", "DATABASE_URL": "pg://me:tiger@db/x"}
    ordinary = {"TOKENIZERS_PARALLELISM": "false", "LABEL_KEY": "label", "TOKEN_FILE": "/run/t", "PWD": "/app"}
    for name, value in (secrets | ordinary).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "argv", ["train.py", "--hub-token", "from-a-flag", "--model", "resnet-50"])
    text = f"{odd} {odd!r} {json.dumps(odd)} {quote(odd)} plainwords tiger from-a-flag"
    assert error_text.of(raised(text)) == "*** '***' \"***\" *** *** *** ***"
    assert error_text.of(raised("false label /run/t /app resnet-50")) == "false label /run/t /app resnet-50"


@pytest.mark.parametrize("cut", [200, 600, 6000, 50_000])
def test_no_cut_leaves_half_a_credential(cut):
    url = f"https://me:{'Z' * 80}@example.com"
    padding = "x " * (cut // 2 - 30)
    for text in (f"{padding}{url} Original Traceback{' y' * 60_000}", f"Original Traceback {url}\n{padding}"):
        said = json.dumps(ending.describe_an_exception(raised(text))) + shield.describe(raised(text))
        assert "ZZ" not in said and "ConnectionError" in said
