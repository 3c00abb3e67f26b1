"""How `kanon apply` reaches a registry or a service: which certificates it trusts, plain HTTP, and proxies."""

import pytest
from image_policies import rule_policy
from private_images import KINDS, pod_for, private_images, self_signed
from private_network import ADDRESS, NAMES, ForwardProxy, set_up
from scripted_host import Cut, Host
from token_registry import BASIC, LOGINS

DOMAIN, NAME, LOCAL_NAME = NAMES

each_kind = pytest.mark.parametrize("kind", KINDS)
each_near_host = pytest.mark.parametrize("name", [ADDRESS, LOCAL_NAME])


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with private_images(tmp_path_factory.mktemp("registry")) as lab:
        yield lab


@pytest.fixture(scope="module")
def launcher(lab):
    return set_up(lab.folder)


@pytest.fixture(scope="module")
def issued(lab):
    """A trusted certificate for every name."""
    names = ",".join([f"IP:{ADDRESS}", *(f"DNS:{name}" for name in NAMES)])
    return lab.authority.issue("network", f"subjectAltName={names}", usage="serverAuth")


@pytest.fixture(scope="module")
def own(lab):
    return self_signed(lab.folder, f"DNS:{NAME}")


@pytest.fixture(scope="module")
def verify(lab, launcher):
    def verify(host, repository="signed", kind="classic", insecure=False, login="password", **variables):
        policies, pods = [lab.policy(kind, insecure=insecure)], [pod_for(kind, f"{host}/{repository}:v1")]
        return lab.apply(policies, pods, {host: LOGINS[login]}, launcher, **variables)[0]

    return verify


@pytest.fixture(scope="module")
def call(lab, launcher):
    """Passes if the service at a host says yes."""

    def call(host, trusted, **variables):
        service = {"url": f"https://{host}/", "caBundle": trusted.certificate.read_text()}
        deny = {"conditions": {"all": [{"key": "{{ answer }}", "operator": "NotEquals", "value": "yes"}]}}
        rule = {"context": [{"name": "answer", "apiCall": {"service": service}}], "validate": {"deny": deny}}
        return lab.apply([rule_policy("asks", rule)], [pod_for("asks", "app:v1")], {}, launcher, **variables)[0]

    return call


def yes(_request):
    return 200, {}, b'"yes"'


def assert_distrusted(result, host):
    assert result.outcome == "error" and "certificate" in result.message, result
    assert not any(request.is_encrypted for request in host.heard)


@each_kind
@pytest.mark.parametrize("name", ["127.0.0.1", ADDRESS, NAME])
def test_an_untrusted_certificate_needs_allow_insecure_registry(lab, verify, own, kind, name):
    with Host(lab.registry.answer, own, ADDRESS if name == NAME else name) as host:
        registry = f"{name}:{host.port}"
        assert_distrusted(verify(registry, kind=kind), host)
        assert verify(registry, "signed", kind, insecure=True).outcome == "pass"
        assert verify(registry, "wrongly-signed", kind, insecure=True).outcome == "fail"
        assert lab.registry.credentials_in([request for request in host.heard if not request.is_encrypted]) == set()


def test_a_registrys_self_signed_certificate_may_be_trusted(lab, verify, own):
    with Host(lab.registry.answer, own, ADDRESS) as host:
        assert verify(f"{NAME}:{host.port}", SSL_CERT_FILE=str(own.certificate)).outcome == "pass"


def test_a_services_self_signed_certificate_may_be_its_ca_bundle(call, own):
    with Host(yes, own, ADDRESS) as host:
        assert call(f"{NAME}:{host.port}", own).outcome == "pass"


@pytest.mark.parametrize("name", [DOMAIN, ADDRESS])
def test_a_self_signed_certificate_is_not_trusted_under_another_name(lab, verify, call, own, name):
    with Host(lab.registry.answer, own, ADDRESS) as host:
        assert_distrusted(verify(f"{name}:{host.port}", SSL_CERT_FILE=str(own.certificate)), host)
        assert_distrusted(call(f"{name}:{host.port}", own), host)


def test_a_self_signed_certificate_does_not_vouch_for_another_with_its_name(lab, verify, call, own):
    with Host(lab.registry.answer, self_signed(lab.folder, f"DNS:{NAME}"), ADDRESS) as host:
        assert_distrusted(verify(f"{NAME}:{host.port}", SSL_CERT_FILE=str(own.certificate)), host)
        assert_distrusted(call(f"{NAME}:{host.port}", own), host)


def test_a_ca_bundle_replaces_the_systems_authorities(lab, call, own):
    with Host(yes, own, ADDRESS) as host:
        assert_distrusted(call(f"{NAME}:{host.port}", lab.authority, SSL_CERT_FILE=str(own.certificate)), host)


@pytest.fixture(params=["password", "refresh token", "basic"])
def login(request, lab):
    """A login, and a registry that wants it: for a token, or with each request."""

    def basic(request):
        if request.headers.get("authorization") != f"Basic {BASIC}":
            return 401, {"WWW-Authenticate": 'Basic realm="registry"'}, b""
        return lab.source.call(request.method, request.target)

    return ("password", basic) if request.param == "basic" else (request.param, lab.registry.answer)


@pytest.mark.parametrize("name", [ADDRESS, LOCAL_NAME, NAME])
def test_a_login_goes_over_plain_http_only_with_allow_insecure_registry(lab, verify, login, name):
    kind, script = login
    with Host(script, None, ADDRESS) as host:
        assert verify(f"{name}:{host.port}", login=kind).outcome in ("error", "fail")
        assert lab.registry.credentials_in(host.heard) == set()
        assert verify(f"{name}:{host.port}", login=kind, insecure=True).outcome == "pass"


def test_a_login_may_go_over_plain_http_on_loopback(verify, login):
    kind, script = login
    with Host(script, None) as host:
        assert verify(host.host, login=kind).outcome == "pass"


@each_near_host
def test_a_near_registry_with_tls_gets_its_login(lab, verify, issued, name):
    with Host(lab.registry.answer, issued, ADDRESS, also_plain=True) as host:
        assert verify(f"{name}:{host.port}").outcome == "pass"
        assert all(request.is_encrypted for request in host.heard)


@each_near_host
def test_an_outage_of_tls_does_not_send_the_login_over_plain_http(lab, verify, issued, name):
    def script(request):
        return Cut("reset") if request.is_encrypted else lab.registry.answer(request)

    with Host(script, issued, ADDRESS, also_plain=True) as host:
        result = verify(f"{name}:{host.port}")
        assert lab.registry.credentials_in(host.heard) == set()
        assert result.outcome == "error", result


@each_near_host
def test_a_token_service_without_tls_gets_no_login(lab, verify, issued, name):
    with Host(lab.registry.answer, None, ADDRESS) as service:
        challenge = {"WWW-Authenticate": f'Bearer realm="http://{name}:{service.port}/token",service="private"'}
        with Host(lambda _request: (401, challenge, b""), issued, ADDRESS) as host:
            assert verify(f"{name}:{host.port}").outcome in ("error", "fail")
        assert host.heard and lab.registry.credentials_in(service.heard) == set()


# NO_PROXY, a host, and whether Go reaches that host directly. PORT stands for the host's port.
EXEMPTIONS = [
    ("", NAME, False),
    ("*", NAME, True),
    ("*.example.test", NAME, True),
    ("*.example.test", DOMAIN, False),
    (".example.test", NAME, True),
    (".example.test", DOMAIN, False),
    ("example.test", NAME, True),
    ("example.test", DOMAIN, True),
    ("ample.test", NAME, False),
    ("other.test, REGISTRY.example.test ", NAME, True),
    ("registry.example.test:PORT", NAME, True),
    ("registry.example.test:1", NAME, False),
    ("*.example.test:PORT", NAME, True),
    (ADDRESS, ADDRESS, True),
    (f"{ADDRESS}:PORT", ADDRESS, True),
    (f"{ADDRESS}:1", ADDRESS, False),
    ("10.77.0.0/16", ADDRESS, True),
    ("10.78.0.0/16", ADDRESS, False),
    ("10.77.0.0/16", NAME, False),
]


@pytest.mark.parametrize("server", ["registry", "service"])
@pytest.mark.parametrize(("no_proxy", "name", "is_direct"), EXEMPTIONS)
def test_no_proxy_is_read_as_go_reads_it(lab, verify, call, issued, server, no_proxy, name, is_direct):
    with Host(lab.registry.answer if server == "registry" else yes, issued, ADDRESS) as host, ForwardProxy() as proxy:
        target = f"{name}:{host.port}"
        variables = {"HTTPS_PROXY": f"http://{proxy.host}", "NO_PROXY": no_proxy.replace("PORT", str(host.port))}
        result = verify(target, **variables) if server == "registry" else call(target, lab.authority, **variables)
        assert result.outcome == "pass", result
        assert proxy.tunnels == (set() if is_direct else {target})


def test_loopback_is_never_proxied(lab, verify):
    with Host(lab.registry.answer, lab.certificate) as host, ForwardProxy() as proxy:
        assert verify(host.host, HTTPS_PROXY=f"http://{proxy.host}").outcome == "pass"
        assert proxy.tunnels == set()
