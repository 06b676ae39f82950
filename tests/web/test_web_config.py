"""`--web.config.file`, with a real TLS client."""

import base64
import ssl
import urllib.request
from urllib.error import HTTPError

import bcrypt
import pytest
import trustme
import yaml

from exporter.config_file import ConfigError
from exporter.web.config import WebConfigFile
from tests.serving import serve

CA = trustme.CA()
HASH = bcrypt.hashpw("pässword".encode(), bcrypt.gensalt(4)).decode().replace("$2b$", "$2y$")  # as htpasswd writes it
TLS = {"cert_file": "server.crt", "key_file": "server.key"}


def write_certificate(directory, authority):
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(directory / "server.crt")
    certificate.private_key_pem.write_to_path(directory / "server.key")


@pytest.fixture
def configure(tmp_path):
    write_certificate(tmp_path, CA)
    CA.cert_pem.write_to_path(tmp_path / "ca.crt")

    def write(**config):
        (tmp_path / "web.yaml").write_text(yaml.safe_dump(config), encoding="utf-8-sig", newline="\r\n")
        return tmp_path / "web.yaml"

    return write


def serving(path):
    return serve("--collect.backend=demo", f"--web.config.file={path}")


def status(exporter, trusting=CA, certificate=None, login=None, newest=ssl.TLSVersion.TLSv1_3):
    """The HTTP status, or None if TLS turned us away."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.maximum_version = newest
    trusting.configure_trust(context)
    if certificate:
        certificate.configure_cert(context)
    headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"} if login else {}
    try:
        request = urllib.request.Request(f"{exporter.url}/metrics", headers=headers)
        with urllib.request.urlopen(request, context=context, timeout=60) as response:
            return response.status
    except HTTPError as error:
        return error.code
    except OSError:
        return None


def test_tls_with_a_certificate_that_is_renewed(configure, tmp_path):
    with serving(configure(tls_server_config=TLS | {"min_version": "TLS13"})) as exporter:
        assert (status(exporter), status(exporter, newest=ssl.TLSVersion.TLSv1_2)) == (200, None)
        write_certificate(tmp_path, successor := trustme.CA())
        assert (status(exporter), status(exporter, trusting=successor)) == (None, 200)
        (tmp_path / "server.key").write_text("half a key")
        assert status(exporter, trusting=successor) == 200
        assert "keeping the previous web config" in exporter.log


def test_a_config_takes_effect_when_the_certificate_that_it_names_arrives(configure, tmp_path):
    with serving(configure(tls_server_config=TLS, basic_auth_users={"old": HASH})) as exporter:
        moved = {key: f"new/{name}" for key, name in TLS.items()}
        configure(tls_server_config=moved, basic_auth_users={"new": HASH})
        assert [status(exporter, login="old:pässword") for _ in range(2)] == [200, 200]
        assert exporter.log.count("keeping the previous web config") == 1

        (tmp_path / "new").mkdir()
        write_certificate(tmp_path / "new", successor := trustme.CA())
        assert status(exporter, trusting=successor, login="new:pässword") == 200
        assert status(exporter, trusting=successor, login="old:pässword") == 401


def test_an_empty_choice_is_the_default(configure):
    path = configure(tls_server_config=TLS | {"client_auth_type": ""})
    assert WebConfigFile(path).current().tls.context.verify_mode == ssl.CERT_NONE


def test_client_certificates(configure):
    mutual = {"client_auth_type": "RequireAndVerifyClientCert", "client_ca_file": "ca.crt"}
    with serving(
        configure(tls_server_config=TLS | mutual | {"client_allowed_sans": ["prometheus.example"]})
    ) as exporter:
        assert status(exporter, certificate=CA.issue_cert("prometheus.example")) == 200
        assert status(exporter, certificate=CA.issue_cert("other.example")) == 403
        assert status(exporter, certificate=trustme.CA().issue_cert("prometheus.example")) is None
        assert status(exporter) is None


def test_an_inline_certificate_with_chosen_ciphers(configure, tmp_path):
    inline = {"cert": (tmp_path / "server.crt").read_text(), "key": (tmp_path / "server.key").read_text()}
    suites = ["TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"]
    tls = WebConfigFile(configure(tls_server_config=inline | {"cipher_suites": suites})).current().tls
    below_13 = [cipher["name"] for cipher in tls.context.get_ciphers() if cipher["protocol"] != "TLSv1.3"]
    assert below_13 == ["ECDHE-ECDSA-AES128-GCM-SHA256", "ECDHE-ECDSA-CHACHA20-POLY1305"]


def test_basic_auth(configure):
    with serving(configure(basic_auth_users={"prometheus": HASH})) as exporter:
        logins = ["prometheus:pässword", "prometheus:pässword", "prometheus:wrong", "other:pässword", "x" * 200, None]
        assert [status(exporter, login=login) for login in logins] == [200, 200, 401, 401, 401, 401]
        configure()  # an editor's truncation must not open the server
        assert status(exporter) == 401
        configure(basic_auth_users={"other": HASH})
        assert [status(exporter, login=login) for login in logins[2:0:-1]] == [401, 401]
        assert status(exporter, login="other:pässword") == 200


def test_headers_and_a_rate_limit(configure):
    headers = {"http2": False, "headers": {"X-Frame-Options": "deny"}}
    with serving(configure(http_server_config=headers, rate_limit={"interval": "1h", "burst": 2})) as exporter:
        with urllib.request.urlopen(exporter.url, timeout=60) as response:
            assert response.headers["X-Frame-Options"] == "deny"
        assert [status(exporter), status(exporter)] == [200, 429]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"basic_auth_user": {}}, "unknown key 'basic_auth_user'"),
        ({"basic_auth_users": {"a": "hunter2"}}, "the password of 'a' is not a bcrypt hash"),
        ({"tls_server_config": {"cert_file": "server.crt"}}, "key_file: missing"),
        ({"tls_server_config": TLS | {"key_file": "gone"}}, "key_file: cannot read"),
        ({"tls_server_config": TLS | {"cert_file": "ca.crt"}}, "its own unencrypted key"),
        ({"tls_server_config": TLS | {"client_ca_file": "ca.crt"}}, "would not be used"),
        ({"tls_server_config": TLS | {"client_auth_type": "RequireAndVerifyClientCert"}}, "needs client_ca_file"),
        ({"tls_server_config": TLS | {"client_auth_type": "RequireAnyClientCert"}}, "RequireAndVerifyClientCert"),
        ({"tls_server_config": TLS | {"client_allowed_sans": ["a"]}}, "needs client_auth_type"),
        ({"tls_server_config": TLS | {"cipher_suites": ["ALL"]}}, "'ALL' is unknown"),
        ({"http_server_config": {"headers": {"X-Frame-Options": "a\nb"}}}, "one line"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(configure, config, cause):
    with pytest.raises(ConfigError, match=cause) as refused:
        WebConfigFile(configure(**config))
    assert "hunter2" not in str(refused.value)
