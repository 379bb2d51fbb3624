import pytest

from pgconsole.jobs.secrets import MASK, mask
from tests.jobs.support import add


@pytest.mark.parametrize(
    "name",
    [
        *("password", "userPassword2", "API_KEY", "apikey", "X-Api-Key", "AWSSecretAccessKey", "reset_token"),
        *(
            "Authorization",
            "Set-Cookie",
            "db_pass",
            "pin",
            "card_number",
            "credentials",
            "private key",
            "otp",
        ),
    ],
)
def test_a_field_named_like_a_secret_is_masked_at_any_depth(name):
    assert mask({"a": [{name: {"nested": 1}}], name: 1234}) == {"a": [{name: MASK}], name: MASK}


@pytest.mark.parametrize(
    "name", ["to", "author", "max_tokens", "passenger", "shipping", "key", "tokenizer", "design"]
)
def test_other_fields_are_left(name):
    assert mask({name: "Basic information, see https://example.com:8080/a?b=c@d"})[name].endswith(
        ":8080/a?b=c@d"
    )


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql://app:p@ss@db/shop", f"postgresql://app:{MASK}@db/shop"),
        (
            "https://example.com/reset?user=7&token=abc&x=1",
            f"https://example.com/reset?user=7&token={MASK}&x=1",
        ),
        ("Bearer abc123def456", f"Bearer {MASK}"),
        ("use sk_live_" + "a" * 20, f"use {MASK}"),
        ("eyJhbGciOiJIUzI1NiJ9.e30.abc", MASK),
        ('{"password": "two words", "n": 1}', f'{{"password": "{MASK}", "n": 1}}'),
        ("host=db password='two words' port=1", f"host=db password='{MASK}' port=1"),
        ("-----BEGIN RSA PRIVATE KEY-----\nabc", MASK),
    ],
)
def test_text_shaped_like_a_secret_is_masked_under_any_name(text, shown):
    assert mask({"note": text}) == {"note": shown}


def test_headers_as_pairs_are_masked_and_absent_secrets_show():
    headers = [["Cookie", "a"], {"name": "X-Auth", "value": "b"}, ["Accept", "c"]]
    assert mask(headers) == [["Cookie", MASK], {"name": "X-Auth", "value": MASK}, ["Accept", "c"]]
    assert mask({"token": None, "password": ""}) == {"token": None, "password": ""}


def test_very_deep_and_very_long_values_are_taken():
    deep = {}
    for _ in range(5000):
        deep = {"a": deep}
    assert MASK in str(mask(deep))
    for piece in ("a", "a=", "://a:", "eyJaaaaaaaaa-", "Bearer "):
        assert mask(piece * 50_000) == piece * 50_000


def test_no_list_shows_a_secret_that_an_error_quotes(pg, conn):
    (job_id,) = add(conn, "failed", error="OSError: cannot reach amqp://app:hunter2@broker")
    for shown in (pg.jobs.list(), pg.jobs.failures(), pg.jobs.recent_failures(), pg.jobs.events()):
        assert f"app:{MASK}@broker" in str(shown)
    assert "hunter2" not in str(pg.jobs.get(job_id).masked())
