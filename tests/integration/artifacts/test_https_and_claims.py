import base64
import gzip
import os
import random
import socket

import boto3
import pytest
from botocore.config import Config

from tests.support.artifacts import digest_of, npuserve, sha256, tar_of, write_files
from tests.support.faulty_proxy import FaultyProxy
from tests.support.node_cache import running_node_cache

DATA = random.Random(0).randbytes(2 << 20)
FILES = {"a": b"1", "sub/b": b"2"}


@pytest.fixture
def web(s3, certificates, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "public.crt"))
    with FaultyProxy(s3.port, certificates) as server:
        yield server


@pytest.fixture
def publish(s3, bucket, web):
    """Gives an object a presigned HTTPS URL."""
    signer = boto3.client("s3", endpoint_url=web.endpoint, config=Config(signature_version="s3v4"))

    def publish(key, data):
        s3.put(bucket, {key: data})
        return signer.generate_presigned_url("get_object", {"Bucket": bucket, "Key": key})

    return publish


@pytest.mark.parametrize("data", [DATA, b""], ids=["full", "empty"])
def test_a_file_is_named_by_its_url(publish, pod, data):
    url = publish("my model.onnx", data)
    assert pod(url, **pod(url).resolve()).fetch() == {"my model.onnx": data}


def test_an_archive_is_unpacked(publish, pod):
    url = publish("m.tar.gz", archive := tar_of(FILES))
    assert pod(url, digest=sha256(archive)).fetch() == FILES


@pytest.mark.parametrize("dropped", [(), ("Range",)], ids=["ranges", "no ranges"])
def test_a_cut_transfer_resumes(publish, web, tmp_path, dropped):
    url = publish("x", DATA)
    for cut_after in (None, 1 << 20, None):
        web.inject("/x", cut_after=cut_after, drop_request_headers=dropped)
    assert npuserve("fetch", url, tmp_path).digest == sha256(DATA)
    assert web.seen[-1].headers["Range"].startswith(f"bytes={1 << 20}-")


def test_a_poll_goes_by_the_etag(publish, web, pod):
    url = publish("x", DATA)
    resolved = pod(url).resolve()
    web.seen.clear()
    assert pod(url, previous=resolved).resolve()["digest"] == sha256(DATA)
    assert [seen.headers["Range"] for seen in web.seen] == ["bytes=0-0"]

    publish("x", b"other")
    assert pod(url, previous=resolved).resolve()["digest"] == sha256(b"other")
    assert pod(url, **resolved).failure().reason == "DigestMismatch"


@pytest.mark.parametrize(("etag", "downloads"), [('"v1"', 1), ('W/"v1"', 2), ("", 2)])
def test_a_restart_trusts_only_a_strong_etag(web, pod, etag, downloads):
    headers = {"ETag": etag, "Last-Modified": "Thu, 01 Jan 1970 00:00:00 GMT"}
    web.inject("/x", status=200, body=b"1", headers=headers, times=9)
    with running_node_cache("--size=1Mi") as cache:
        for _ in range(2):
            job = pod(f"{web.endpoint}/x", cache=cache.publish("team"))
            assert job.resolve()["digest"] == sha256(b"1")
    assert len([seen for seen in web.seen if "Range" not in seen.headers]) == downloads


def test_a_redirect_to_another_server_drops_the_credential(
    s3, publish, web, certificates, tmp_path, monkeypatch
):
    monkeypatch.setenv("HTTP_AUTHORIZATION", "Bearer open-sesame")
    with FaultyProxy(s3.port, certificates) as front:
        headers = {"Location": publish("x", b"1"), "Set-Cookie": "session=1"}
        front.inject("/x", status=302, headers=headers, times=9)
        assert npuserve("fetch", f"{front.endpoint}/x", tmp_path).digest == sha256(b"1")
    assert {seen.headers.get("Authorization") for seen in front.seen} == {"Bearer open-sesame"}
    assert not [seen for seen in web.seen if seen.headers.keys() & {"Authorization", "Cookie"}]


def test_a_redirect_within_the_server_keeps_the_credential(web, pod, tmp_path, monkeypatch):
    monkeypatch.setenv("HTTP_AUTHORIZATION", "Bearer open-sesame")
    (tmp_path / "netrc").write_text("default login me password not-for-models")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    web.inject("/old", status=307, headers={"Location": "new"}, times=9)
    web.inject("/new", status=200, body=b"1", times=9)
    assert pod(f"{web.endpoint}/old").resolve()["digest"] == sha256(b"1")
    assert {seen.headers["Authorization"] for seen in web.seen} == {"Bearer open-sesame"}


def test_a_redirects_body_is_not_waited_for(publish, web, pod):
    headers = {"Location": publish("x", b"1")}
    web.inject("/old", status=302, headers=headers, body=b"-", cut_after=0, stall=True, times=9)
    assert pod(f"{web.endpoint}/old").resolve()["digest"] == sha256(b"1")


def test_a_signed_url_is_sent_as_it_is_spelled(web, pod):
    web.inject("/old", status=302, headers={"Location": "/new?sig=%7Eb%2D"}, times=9)
    web.inject("/new", status=200, body=b"1", times=9)
    assert pod(f"{web.endpoint}/old?sig=%7Ea").resolve()["digest"] == sha256(b"1")
    assert {seen.path for seen in web.seen} == {"/old?sig=%7Ea", "/new?sig=%7Eb%2D"}


def test_dot_segments_are_resolved_before_a_url_is_sent(web, pod):
    web.inject("/old", status=302, headers={"Location": f"{web.endpoint}/b/../new"}, times=9)
    web.inject("/new", status=200, body=b"1", times=9)
    assert pod(f"{web.endpoint}/a/.././old").resolve()["digest"] == sha256(b"1")
    assert {seen.path for seen in web.seen} == {"/old", "/new"}


def test_a_password_in_a_redirect_is_not_shown(web, pod, short_timeout):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        web.inject("/x", status=302, headers={"Location": f"https://me:pw@{host}/y"}, times=99)
        assert f"cannot reach {host}: " in pod(f"{web.endpoint}/x").failure("resolve").message


def test_redirects_come_to_an_end(web, pod):
    web.inject("/x", status=302, headers={"Location": "/x"}, times=99)
    assert "redirects without end" in pod(f"{web.endpoint}/x").failure("resolve").message
    assert len(web.seen) == 10


def test_the_stored_bytes_count_whatever_their_encoding(web, pod):
    stored = gzip.compress(b"1")
    web.inject("/x", status=200, body=stored, headers={"Content-Encoding": "gzip"}, times=9)
    assert pod(f"{web.endpoint}/x").resolve()["digest"] == sha256(stored)
    assert {seen.headers["Accept-Encoding"] for seen in web.seen} == {"identity"}


@pytest.mark.parametrize("scheme", ["http://", ""])
@pytest.mark.parametrize("is_first_proxied", [True, False])
def test_each_host_of_a_redirect_is_proxied_unless_no_proxy_names_it(
    s3, publish, web, certificates, pod, monkeypatch, scheme, is_first_proxied
):
    with FaultyProxy(s3.port, certificates) as front:
        front.inject("/x", status=302, headers={"Location": publish("x", b"1")}, times=9)
        proxied, direct = (front, web) if is_first_proxied else (web, front)
        with FaultyProxy(proxied.server_port) as proxy:
            monkeypatch.setenv("https_proxy", f"{scheme}me:p%40ss@127.0.0.1:{proxy.server_port}")
            monkeypatch.setenv("no_proxy", f"127.0.0.1:{direct.server_port}")
            assert pod(f"{front.endpoint}/x").resolve()["digest"] == sha256(b"1")

    login = f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    tunnels = {(seen.path, seen.headers["proxy-authorization"]) for seen in proxy.seen}
    assert tunnels == {(f"127.0.0.1:{proxied.server_port}", login)}
    names = {name.lower() for seen in front.seen + web.seen for name in seen.headers}
    assert "proxy-authorization" not in names


@pytest.mark.parametrize("login", ["token", ":token"])
def test_a_proxys_login_may_be_a_token(publish, web, pod, monkeypatch, login):
    url = publish("x", b"1")
    with FaultyProxy(web.server_port) as proxy:
        monkeypatch.setenv("https_proxy", f"http://{login}@127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("no_proxy", "elsewhere.invalid")
        assert pod(url).resolve()["digest"] == sha256(b"1")
    sent = {seen.headers.get("proxy-authorization") for seen in proxy.seen}
    assert sent == {f"Basic {base64.b64encode(login.encode()).decode()}"}


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ({"status": 404}, "ArtifactNotFound"),
        ({"status": 401}, "AccessDenied"),
        ({"status": 200, "headers": {"Content-Type": "text/html"}}, "InvalidArtifact"),
    ],
)
def test_a_refusal_names_the_url_without_its_signature(publish, web, pod, answer, reason):
    url = publish("x", b"1")
    web.inject("/x", **answer)
    failure = pod(url).failure("resolve")
    assert (failure.reason, failure.message.partition(": ")[0]) == (reason, url.partition("?")[0])
    assert "X-Amz" not in failure.message


def test_a_redirect_may_not_drop_tls(s3, web, pod):
    web.inject("/x", status=302, headers={"Location": f"{s3.endpoint}/x"})
    assert "without TLS" in pod(f"{web.endpoint}/x").failure("resolve").message


def test_a_private_ca(publish, pod, certificates, monkeypatch):
    url = publish("x", b"1")
    monkeypatch.delenv("SSL_CERT_FILE")
    assert pod(url).failure("resolve").reason == "UntrustedCertificate"
    assert pod(url, caBundle=str(certificates / "public.crt")).resolve()["digest"] == sha256(b"1")


@pytest.fixture
def claim(tmp_path):
    write_files(tmp_path / "claim/m", FILES)
    return tmp_path / "claim"


def test_a_claim_is_copied_so_that_edits_change_nothing(claim, pod):
    resolved = pod("pvc://models/m", claimDir=str(claim)).resolve()
    replica = pod("pvc://models/m/", claimDir=str(claim), **resolved)
    assert (resolved["digest"], replica.fetch()) == (digest_of(FILES), FILES)

    before = (claim / "m/a").stat()
    (claim / "m/a").write_bytes(b"9")
    os.utime(claim / "m/a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert replica.fetch() == FILES
    assert (
        pod("pvc://models/m", claimDir=str(claim), **resolved).failure().reason == "DigestMismatch"
    )
    polled = pod("pvc://models/m", claimDir=str(claim), previous=resolved).resolve()
    assert polled["digest"] == digest_of(FILES | {"a": b"9"})


def test_a_file_on_a_claim_through_a_link(claim, pod):
    (claim / "latest").symlink_to("m/a")
    replica = pod("pvc://models/latest", claimDir=str(claim), digest=sha256(b"1"))
    assert replica.fetch() == {"latest": b"1"}


@pytest.mark.parametrize(
    ("path", "reason"),
    [("m", "UnsafeArtifact"), ("../secret", "UnsafeArtifact"), ("none", "ArtifactNotFound")],
)
def test_nothing_outside_the_claim_is_read(claim, pod, tmp_path, path, reason):
    (tmp_path / "secret").write_text("token")
    (claim / "m/stolen").symlink_to(tmp_path / "secret")
    assert pod(f"pvc://models/{path}", claimDir=str(claim)).failure("resolve").reason == reason
