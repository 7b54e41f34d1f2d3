import ssl
import subprocess

import httpx
import pytest

from tests.api.streams import watching

ORIGIN = "https://shop.example"
TOKEN = {"authorization": "Bearer s3cret"}


@pytest.fixture(scope="module")
def guarded(module_lab):
    lab, cert, key = module_lab, module_lab.directory / "cert.pem", module_lab.directory / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=projector"
    names = ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
    subprocess.run([*request.split(), *names, "-out", cert, "-keyout", key], check=True, capture_output=True)
    tls = {"cert": {"value": cert.read_text()}, "key": {"value": key.read_text()}}
    topic = lab.topic()
    lab.kafka.send_all(topic, [("private-key", {"n": "private-value"}), ("private-bad", b"private-payload")])
    sources = [{"topic": topic}]
    files = [
        lab.write(sources=sources, http={"tls": tls, "bearerToken": {"value": "s3cret"}, "corsOrigins": [ORIGIN]}),
        lab.write("open", sources=sources, shards=1, http={"tls": tls}),
        lab.write("empty", sources=sources, shards=1, http={"tls": tls, "bearerToken": {"value": "\n"}}),
    ]
    return lab.start(*files, verify=ssl.create_default_context(cafile=cert)).settle()


@pytest.mark.parametrize("path", ["/rows", "/rows/private-key", "/rows/absent", "/rows?watch=true", "/rows?bad=1"])
@pytest.mark.parametrize(
    "given", [None, "Bearer", "Bearer s3cre", "Bearer s3crett", "Basic s3cret", "s3cret", b"Bearer \xe9"]
)
def test_rows_need_the_token(guarded, path, given):
    response = guarded.http.get(path, headers={"authorization": given} if given else {})
    assert (response.status_code, response.json()["reason"]) == (401, "Unauthorized")
    assert response.headers["www-authenticate"].startswith("Bearer")


def test_each_projection_has_its_own_token_and_an_empty_one_admits_nobody(guarded):
    row = {"n": "private-value"}
    assert guarded.http.get("/rows/private-key", headers={"authorization": "bearer s3cret"}).json() == row
    assert guarded.row("private-key", "open") == row
    for headers in ({}, {"authorization": "Bearer"}, TOKEN):
        assert guarded.http.get("/empty", headers=headers).status_code == 401


@pytest.mark.parametrize(
    "path", ["/", "/-/healthy", "/-/ready", "/-/status", "/-/metrics", "/-/overview", "/-/openapi.json"]
)
def test_open_pages_hold_no_rows_and_no_secrets(guarded, path):
    response = guarded.http.get(path)
    assert response.status_code == 200
    assert [word for word in ("private-", "s3cret", "PRIVATE KEY") if word in response.text] == []


def test_only_https_is_served_and_watches_work_over_it(guarded):
    assert guarded.url.startswith("https://")
    with pytest.raises(httpx.TransportError):
        httpx.get(guarded.url.replace("https", "http") + "/open", trust_env=False)
    with watching(guarded, "/open") as watcher:
        watcher.until_rows({"private-key": {"n": "private-value"}})


def test_cors_admits_only_the_listed_origins(guarded):
    def allowed(response):
        return response.headers.get("access-control-allow-origin")

    asking = {"access-control-request-method": "GET", "access-control-request-headers": "authorization, last-event-id"}
    preflight = guarded.http.options("/rows/a", headers=asking | {"origin": ORIGIN})
    assert (preflight.status_code, allowed(preflight)) == (200, ORIGIN)
    refused = guarded.http.options("/rows/a", headers=asking | {"origin": "https://other.example"})
    assert (refused.status_code, allowed(refused)) == (400, None)
    found = guarded.http.get("/rows/private-key", headers=TOKEN | {"origin": ORIGIN})
    assert (allowed(found), found.headers["access-control-expose-headers"]) == (ORIGIN, "ETag, Retry-After")
    assert allowed(guarded.http.get("/rows", headers={"origin": ORIGIN})) == ORIGIN
    assert allowed(guarded.http.get("/rows", headers=TOKEN | {"origin": "https://other.example"})) is None
    assert allowed(guarded.http.get("/open", headers={"origin": ORIGIN})) is None
