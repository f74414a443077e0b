import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlm_memory.env.redaction import redact

BODY = "a1B2c3D4e5" * 4
KEY_LINES = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n" * 3


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("my key is {}, use it", f"sk-ant-api03-{BODY}"),
        ("token {}", f"ghp_{BODY}"),
        ("id={}", "AKIA" + "ABCDEFGH12345678"),
        ("{}", f"xoxb-123456-{BODY}"),
        ("jwt {} here", f"eyJ{BODY}.eyJ{BODY}.{BODY}"),
        ("postgres://ada:{}@db.example/shop", "p@ss!word"),
        ("curl -H 'Authorization: Bearer {}' x", BODY),
        ("Authorization: Basic {}", "YWRhOmh1bnRlcg=="),
        ("export DB_PASSWORD={}\nexport PORT=5", "swordfish"),
        ("AWS_SECRET_ACCESS_KEY={}", "wJalr/" + BODY),
        ('{{"api_key": "{}", "n": 1}}', "abc123def456"),
        ('password = "{}"', "correct horse battery"),
        ("my password is {} for now", "hunter2"),
        ("password={}&user=ada", "swordfish"),
        ("a\n{}\nb", f"-----BEGIN RSA PRIVATE KEY-----\n{KEY_LINES}-----END RSA PRIVATE KEY-----"),
        ("- **Password:** {}\n- **User:** ada", "swordfish"),
        ("**API key**: `{}`", "abc123def456"),
        ("Password: **{}**", "tr0ub4dor"),
        ("db:\n  password: {}\n  port: 5", "swordfish"),
        ("| password | {} |", "tr0ub4dor"),
        ("<password>{}</password>", "swordfish"),
        ("curl -sS -u ada:{} https://example.com", "swordfish"),
        ("curl https://example.com \\\n  --user 'ada:{}'", "p4ss"),
        ("curl -b 'sid={}' example.com", "8f14e45f"),
        ("mysql -u ada --password {} shop", "swordfish"),
        ("mysqldump -u ada -p{} shop", "swordfish"),
        ("deploy --db-password '{}' --now", "two words"),
        ("deploy --api-key {}", "abc123def456"),
        ("sshpass -p {} ssh box", "swordfish"),
        ("redis-cli -h box -a {} ping", "swordfish"),
        ("CREATE USER ada WITH PASSWORD '{}';", "swordfish"),
        ("machine box login ada password {}", "swordfish"),
        ("-H 'Cookie: session={}' x", "8f14e45f; theme=dark"),
        ("Set-Cookie: sid={}; HttpOnly", "8f14e45f"),
        ("ENCRYPTION_KEY={}", "correcthorse"),
        ("FERNET_KEY = '{}'", BODY),
        ("API_KEY={}", "alpha.bravo.charlie"),
        ("api_key: {}", "QwErTyUiOp.AsDfGhJkLz"),
        ("Use {}.", f"sk-live.{BODY}.{BODY}"),
        ("{}", "0123456789abcdef" * 2 + ".AbCdEfGh12345678"),
        ("密钥是{}，请保存", f"sk-{BODY}"),
        ("キーは{}です", f"ghp_{BODY}"),
        ("数据库密码：{}。", "hunter2"),
        ("aws.secret.access.key: {}", "abcd1234efgh"),
        ("STRIPE_KEY={}", "abcdefghijklmnop"),
        ("the password for the staging box is {}", "Hunter2"),
        ("Passwort: {}", "Geheim123"),
        ('"a\\n{}"', f"ghp_{BODY}"),
        ("cut off: {}", f"-----BEGIN PRIVATE KEY-----\n{KEY_LINES.strip()}"),
    ],
)
def test_a_credential_goes_and_the_text_around_it_stays(text, secret):
    assert redact(text.format(secret)) == text.format("[redacted]")


@pytest.mark.parametrize(
    "text",
    [
        "The password is wrong, and the token is expired.",
        "token = next(stream)",
        "docker run -u 1000:1000 -p 8080:80 shop",
        "mysql -u ada -p shop",
        "docker login --password-stdin registry.example",
        "Pass the --password flag, or --token FILE.",
        "PRIMARY_KEY=customer_id",
        "const token = response.data.accessToken",
        "**Password:** required",
        "| User | Password | Notes |",
        "def log_in(password: SecretStr):",
        "The password for staging is kept in the vault.",
        "Cookie: chocolate chip",
        "密码是错的",
        "password: str",
        "connect(password=password, host=host)",
        'api_key = os.environ["API_KEY"]',
        "password = settings.database.password",
        "DB_PASSWORD=${DB_PASSWORD}",
        "max_tokens=100000000",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b",
        "use sk-learn-compatible-estimators and the task-runner-2024-edition-final",
        "https://example.com:8080/a@b",
        "the bearer of-bad-news-and-worse-news",
    ],
)
def test_ordinary_text_and_code_are_left_alone(text):
    assert redact(text) == text


PIECES = ["password", "token", "=", ": ", " is ", '"', "'", " ", "sk-", BODY, "://a:", "@", "\n"]
PIECES += ["**", "curl -u a:", " --", "Cookie: a=", "; ", "mysql -p", "_KEY", "密码是", ".", "word"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_redacting_twice_changes_nothing_more(text):
    assert redact(redact(text)) == redact(text)


@pytest.mark.parametrize(
    "piece",
    ["sk-", "eyJ", "://", 'token="', "-----BEGIN PRIVATE KEY-----", "curl ", "token: a.", "_sk-a."],
)
def test_a_long_run_of_openings_is_read_to_its_end(piece):
    assert redact(piece * 20_000 + f" ghp_{BODY}").endswith("[redacted]")
