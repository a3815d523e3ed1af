import pickle

import numpy as np
import pytest

from pipeline.redaction import (
    Secrets,
    activate_secrets,
    find_secrets,
    holds_secret,
    redact_setting,
    redact_text,
    redact_uri,
)


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        *(("postgresql://ann:{}@host/db", secret) for secret in ("p@s/s#w?d:", "12/ab", "a b", "a?b=c")),
        ("postgresql://ann:{}@host/db?user=me@server", "hunter2"),
        ("redis://:{}@host", "hunter2"),
        ("https://{}@host/repo", "abcdef"),
        ("https://{}:@host/repo", "abcdef"),
        ("ann:{}@tcp(host)/db", "hunter2"),
        ("postgresql://host:5432/db?user=me@server&password={}&sslmode=require", "p@ss&word"),
        ("https://host/a.csv?X-Amz-Signature={}&X-Amz-Date=1", "0af3"),
        ("https://host/a.csv?key={}", "abcdef"),
        ("https://host/#access_token={}", "abcdef"),
        ("mssql+pyodbc:///?odbc_connect={}", "UID%3Dann%3BPWD%3Dhunter2"),
        ("host=h password={} dbname=d", "hunter2"),
        ("host=h password = '{}' dbname=d", r"it\'s a=b"),
        ("Server=h;Pwd={{{}}};User Id=ann", "a;b=c"),
        ("Server=h;Password={};User Id=ann", "two words"),
        ("AccountName=a;AccountKey={};", "YWJj=="),
        ('{{"user": "ann", "apiKey": "{}"}}', "hunter2"),
        ("Authorization: Bearer {}", "abc.def"),
    ],
)
def test_credentials_are_masked_and_the_rest_is_kept(template, secret):
    text = template.format(secret)
    assert redact_uri(text) == redact_setting("data.source", text) == template.format("***")
    assert secret in find_secrets("data.source", text)


@pytest.mark.parametrize(
    "name", ["password", "db.PGPASSWORD", "apiKey", "hf_token", "auth.basic", "client_secret2", "openai_key"]
)
def test_a_setting_named_like_a_secret_is_masked_at_any_depth(name):
    assert redact_setting("model", {name: ["Xy12ab"], "scale": 2}) == {name: ["***"], "scale": 2}
    assert holds_secret("options", {name: (b"Xy12ab",)})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_tokens", 512),
        ("tokenizer", "bert"),
        ("author", "Ann"),
        ("passes", 3),
        ("sort_key", "customer_id"),
        ("password_file", "a.txt"),
        ("use_auth", True),
        ("password", None),
        ("path", "auth.py:model"),
        ("path", "s3://bucket/a@b.csv"),
        ("uri", "postgresql://mlflow@host:5432/db?user=me@server"),
        ("password", "${oc.env:PASSWORD}"),
        ("authorization", "Bearer ${oc.env:T}"),
    ],
)
def test_an_ordinary_setting_or_a_reference_is_kept(name, value):
    assert redact_setting(f"data.{name}", value) == value


def test_an_interpolation_is_kept_without_a_secret_default():
    uri = "postgresql://${oc.env:USER}:${oc.env:P%s}@${oc.env:HOST,localhost}/db"
    assert redact_setting("data.db", uri % ",hunter2") == uri % ",***"
    assert redact_setting("data.x", "${oc.env:API_TOKEN,hunter2}") == "${oc.env:API_TOKEN,***}"


def test_known_secrets_are_masked_however_they_are_quoted():
    secrets = Secrets(frozenset({"it's\\a b", "1234", "1"}), {"Xy12ab": "${oc.env:X}"})
    message = f"{"it's\\a b"!r} it%27s%5Ca%20b 1234 0.1234 1 Xy12ab https://ann:other@host"
    assert secrets.mask_error(message) == '"***" *** *** 0.1234 1 ${oc.env:X} https://ann:***@host'


def test_a_process_that_receives_secrets_masks_them():
    try:
        pickle.loads(pickle.dumps(Secrets(frozenset({"Xy12ab"}))))
        assert redact_text("for Xy12ab") == "for ***"
        assert holds_secret("anything", ["Xy12ab"]) and not holds_secret("weights", np.ones(3))
    finally:
        activate_secrets(Secrets())
