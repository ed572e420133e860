"""Secrets, by name, shape and place."""

import json
import shlex
import string
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logs import read
from memsheriff_probes import redact as module
from memsheriff_probes.redact import MASK, is_secret_name, redact

SECRET_NAMES = [
    *("HF_TOKEN", "WANDB_API_KEY_2", "HF_TOKEN_READ", "AWS_SECRET_ACCESS_KEY", "MY_KEY", "DB_PASS", "GH_PAT"),
    *("PGPASSWORD", "MYSQL_PWD", "SSHPASS", "NPM_CONFIG__AUTHTOKEN", "SLACK_WEBHOOK_URL", "REDISCLI_AUTH"),
    *("SENTRY_DSN", "api_key", "apiKey", "x-api-key", "client.secret", "hf-token", "password2"),
]


@pytest.mark.parametrize("name", [*SECRET_NAMES, "GOOGLE_APPLICATION_CREDENTIALS", "npm_config__auth", "KEY"])
def test_a_secrets_name(name):
    assert is_secret_name(name)


@pytest.mark.parametrize(
    "name",
    ["PWD", "OLDPWD", "PATH", "BYPASS", "TOKENIZERS_PARALLELISM", "MAX_TOKENS", "GIT_AUTHOR_NAME", "KEYMAP"],
)
def test_an_ordinary_name(name):
    assert not is_secret_name(name)


def flag(name):
    return "--" + name.lower().replace("_", "-") if name not in ("MY_KEY", "GH_PAT") else "--token"


LABELLINGS = [
    lambda name, secret: f"{name}={shlex.quote(secret)} python a.py",
    lambda name, secret: repr({name: secret, "n": 1}),
    lambda name, secret: repr({name: ["first", secret]}),
    lambda name, secret: json.dumps({name: secret}, separators=(",", ":")),
    lambda name, secret: json.dumps([{"name": name, "value": secret}]),
    lambda name, secret: repr([(name, secret)]),
    lambda name, secret: f"os.environ[{name!r}] = {secret!r}",
    lambda name, secret: f"{name}: {secret!r}",
    lambda name, secret: repr(["serve", flag(name), secret, "--port", "1"]),
    lambda name, secret: json.dumps(["serve", f"{flag(name)}={secret.split()[-1]}"]),
    lambda name, secret: shlex.join(["serve", flag(name), secret]),
]
QUOTINGS = [str, repr, json.dumps, lambda text: json.dumps({"log": text})]


@pytest.mark.parametrize("label", LABELLINGS)
@given(
    name=st.sampled_from(SECRET_NAMES),
    lead=st.sampled_from(["", "two words "]),
    tail=st.text(string.ascii_letters + string.digits + "-_+/=.", max_size=30),
    quotings=st.lists(st.sampled_from(QUOTINGS), max_size=2),
)
def test_a_labelled_secret_is_masked_in_any_quoting(label, name, lead, tail, quotings):
    text = label(name, f"{lead}Zx9kQ2Zx9kQ2{tail}")
    for quote in quotings:
        text = quote(text)

    masked = redact(text)

    assert "Zx9k" not in masked
    assert redact(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "https://{}@example.org/a.git",
        "https://user:{}@example.org/a.git",
        "token: {}",
        "X_TOKEN = {}",
        "https://example.org/a?sv=1&sig={}",
        "https://hooks.slack.com/services/T0/B0/{}",
        "Cookie: theme=dark; session={}",
        '{{"secret": "it\\"s {}"}}',
        '{{\\"Authorization\\": \\"token {}\\"}}',
        "max_token=5,password={}",
        "wandb_key={}",
        "&quot;token&quot;: &quot;{}&quot;",
        "&#x27;token&#x27;: &#x27;{}&#x27;",
        "\\u0022token\\u0022:\\u0022{}\\u0022",
        "`HF_TOKEN`: `{}`",
        "map[password:{}]",
        '{{apiKey:"{}"}}',
        "serve -token {}",
        "-password  = {}",
        "[u'--hf-token', u'{}']",
        'api_key=SecretStr("{}")',
        'api_key: str = f"{}"',
        'password="""{}"""',
        "API_KEY := {}",
        "HF_TOKEN=123-456-{}",
        "postgres://user:p@{}@db/a",
        "Authorization: ApiKey {}xy",
        "Authorization: {}xy",
        "curl -sS -u user:{} https://example.org",
        "docker login -u user -p {}",
        "sshpass -p '{}' ssh host",
        "Environment variables: {{'ODD_NAME': '{}'}}",
    ],
)
def test_a_secret_in_any_place_reaches_no_failure(text):
    for secret in ("Zx9kQ2Zx9kQ2", "8675309123"):
        (failure,) = read(f"ValueError: refused {text.format(secret)}").failures

        assert secret not in repr(failure)
        assert redact(failure.text) == failure.text


@pytest.mark.parametrize(
    "start", ["sk_live_", "glrt-", "SG.aaaaaaaaaaaaaaaaaaaaaa.", "123456789:", "sq0csp-", "npm_", "nvapi-"]
)
def test_a_token_is_known_by_its_shape(start):
    assert redact(f"refused {start}{'Zx9' * 15} twice") == f"refused {MASK} twice"


@pytest.mark.parametrize(
    "text",
    [
        "unexpected token: else, max_tokens=5 eos_token=2 cache_key=abc BYPASS=1 ssh://git@host token == 3",
        "docker run -u 1000:1000 -p 80:80 pytest -p no:cacheprovider auth.py:12 a.py::TestToken::test_refresh",
        "KeyError: 'model.layers.0.qkv_proj.weight'",
        "['--max-num-batched-tokens', '8192', '--tokenizer', 'org/model', '--token', '--port', '80']",
        "pass_config={'fusion_pass': True} token_type=word stop_token_ids=[1, 2] PWD=/work PASS: test_a",
        "commit 4988df2eb8a1c0ffee4988df2eb8a1c0ffee4988 of Qwen2VLForConditionalGeneration",
    ],
)
def test_ordinary_words_stay(text):
    assert redact(f"{text} password=1234") == f"{text} password={MASK}"


def test_it_works_with_nothing_installed():
    code = f"import runpy; print(runpy.run_path({module.__file__!r})['redact']('hf_' + 'a' * 30 + ' ' + 'b' * 30))"

    shown = subprocess.run(
        [sys.executable, "-I", "-S", "-c", code], capture_output=True, text=True, check=True
    )

    assert shown.stdout == f"{MASK} {'b' * 30}\n"
