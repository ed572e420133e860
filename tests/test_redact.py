"""Secrets, by name, shape and place."""

import json
import shlex
import string
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from logs import read
from memsheriff_probes import redact as module
from memsheriff_probes.redact import MASK, is_secret_name, redact

SECRET_NAMES = [
    *("HF_TOKEN", "WANDB_API_KEY_2", "HF_TOKEN_READ", "AWS_SECRET_ACCESS_KEY", "MY_KEY", "DB_PASS", "GH_PAT"),
    "SONAR_LOGIN",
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


# Each holds a password, at §, that neither looks random nor has a known shape.
FORMS = r"""
<password>§</password>
<server><id>a</id><password>§</password></server>
<wsse:Password Type="text">§</wsse:Password>
<apiKey> § </apiKey>
<secret><![CDATA[§]]></secret>
&lt;password&gt;§&lt;/password&gt;
\u003cpassword\u003e§\u003c/password\u003e
<connection user="ci" password="§"/>
<property name="db.password" value="§"/>
<add key="ClearTextPassword" value="§" />
<entry key="password">§</entry>
<name>fs.s3a.secret.key</name><value>§</value>
<key>API_TOKEN</key> <string>§</string>
- name: DB_PASSWORD value: §
{name: "DB_PASSWORD", value: "§"}
ParameterKey=DbPassword,ParameterValue=§
{'Name': 'API_TOKEN', 'Value': '§'}
password=“two §”
“password”: “§”
‘api_key’: ‘§’
token = «§»
\u201cpassword\u201d: \u201c§\u201d
&apos;password&apos;: &apos;§&apos;
&#34;password&#34;:&#34;§&#34;
%22password%22%3A%22§%22
requests.get(url, auth=('ci', '§'))
auth=["ci","§"]
basic_auth=(u'ci', u'§')
auth=HTTPBasicAuth('ci', '§')
HTTPDigestAuth("ci", "§")
smtp.login('ci', '§')
pika.PlainCredentials('ci', '§')
client.setPassword("§")
{'auth': ('ci', '§')}
--auth ci:§
skopeo copy --dest-creds=ci:§ a b
os.environ.setdefault('DB_PASSWORD', '§')
headers['Authorization'] = 'token §'
mysql -uroot -p§ shop
mysqldump -h db -u root -p'two §' shop
Command '['mysql', '-u', 'root', '-p§']' returned 1
/usr/bin/mariadb-dump -p§
sshpass -p§ ssh host
sshpass -p other mysql -p§
['docker', 'login', '-u', 'ci', '-p', '§']
az login --service-principal -u ci --tenant a -o none -p §
twine upload -u ci -p § dist/a.whl
mongosh -u ci -p §
redis-cli -h db -a § ping
ldapsearch -x -D cn=ci -w §
sqlcmd -U sa -P §
unzip -P § a.zip
7z x -p§ a.7z
smbclient //host/share -U ci%§
openssl rsa -passin pass:§
keytool -list -storepass §
gh secret set DEPLOY --body §
wandb login §
curl -u ci:§ https://example.org
curl -uci:§ https://example.org
curl -fsSLu 'ci:§' https://example.org
curl --user=ci:§ https://example.org
curl -u ci:other --proxy-user ci:§ https://example.org
['curl', '-u', 'ci:§', 'https://example.org']
echo § | docker login -u ci --password-stdin
echo "§" | sudo -S true
https://ci:a&§@example.org/a
https://ci:a/§@example.org/a
https://ci:§/b@c#d?e@example.org/a
https://ci:long-a@b/§@example.org/a
https://ci@example.org:a/§@example.org/a
redis://:a/§@db:6379/0
https:\/\/ci:§@example.org\/a
ci:§@tcp(db:3306)/shop
jdbc:postgresql://db/shop?user=ci&password=a&§&ssl=true
Server=db;Uid=sa;Pwd=§;
DB_PASSWORD=it's§
ENV DB_PASSWORD §
aws configure set aws_secret_access_key §
machine example.org login ci password §
CREATE USER ci WITH PASSWORD '§';
CREATE USER ci IDENTIFIED BY '§';
the password is §
| DB_PASSWORD | § |
DB_PASSWORD ?= §
env.DEPLOY_PW = '§'
ansible-playbook site.yml -e "ansible_become_pass=§"
npm config set //registry.example.org/:_authToken §
dotnet nuget push a.nupkg -k §
ConvertTo-SecureString "§" -AsPlainText
##vso[task.setvariable variable=a;issecret=true]§
echo "::add-mask::§"
Password for 'https://ci@example.org': §
set secret_value=§
config[:password] = "§"
""".strip().splitlines()  # noqa: RUF001


@pytest.mark.parametrize("form", FORMS)
def test_a_password_is_masked_in_each_form_and_in_its_json(form):
    for text in (form.replace("§", "Hunt3r!x"), json.dumps(form.replace("§", "Hunt3r!x"))):
        masked = redact(text)

        assert "Hunt" not in masked
        assert "3r!x" not in masked
        assert redact(masked) == masked


@pytest.mark.parametrize(
    "piece",
    [
        *(
            "a",
            " ",
            "\\",
            "<password>",
            "password ",
            "token='",
            "key=",
            "login=",
            "login='",
            "auth=('",
            "login=“",
        ),
        *(
            "curl -u ",
            "mysql -p",
            "://a:",
            "://a@",
            "echo ",
            "a:",
            "key value=",
            "token a=",
            "a>",
            "login('a', ",
        ),
    ],
)
def test_the_time_is_linear_on_a_hostile_line(piece):
    def seconds(size):
        start = time.process_time()
        redact(piece * (size // len(piece)))
        return time.process_time() - start

    assert seconds(40_000) < 24 * seconds(5_000) + 0.1  # the square would be 64 times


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
        "max_num_batched_tokens=8192, tokenizer='org/Model-8B', tokenizer_mode=auto, eos_token 151643",
        "http://localhost:8000/v1?to=a@b.org git+https://example.org/a/b.git@main docker://cuda:12.4@sha256:ab",
        "ssh://git@example.org:org/a.git@v1 http://[::1]:80/a@b",
        "docker run --name mysql -p 3306:3306 -p8080:80 image && mysql -u root -p shop && mkdir -p out",
        "curl -sS https://example.org | sort -u a:b; docker login example.org && pytest -p no:xdist",
        "HF_TOKEN is not set, the password was wrong, a token for meta-llama/Llama-3.1-8B, usage: a <token> b",
        "get_secret('name') convert_token('hello') <key>size</key> fusion_pass=fp8_quant auth=None login: ok, pass 2 of 3",
        "a table identified by 'name', your login and password please, {'authorization', 'proxy-authorization'}",
        'echo "$REGISTRY" | docker login --password-stdin && echo hello && cat a | gh auth login --with-token && true',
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
