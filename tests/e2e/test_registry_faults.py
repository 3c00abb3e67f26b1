"""`kanon apply` against a private registry whose proxy resets, throttles or redirects, at each step."""

import itertools
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import pytest
from private_images import KINDS, VERDICTS, Result, pod_for, private_images
from registry_faults import PASSING_FAULTS, STEPS, Proxy, redirect_to, step_of
from scripted_host import Host
from token_registry import LOGINS, TokenRegistry

# Second hosts that serve anyone, and those that ask for a login, named by their challenge.
WILLING = ["a store", "a store on another port", "a public registry"]
DEMANDING = ["its own realm", "the first host's realm", "a password"]

each_step = pytest.mark.parametrize("step", STEPS)
each_duration = pytest.mark.parametrize("lasts", [False, True], ids=["once", "lasting"])

# Each image, kind of policy and login. All their combinations would take too long.
PODS = [
    ("signed", "classic", "password"),
    ("signed-legacy", "cel", "refresh token"),
    ("wrongly-signed", "cel", "password"),
    ("unsigned", "classic", "refresh token"),
]


def steps_but(left_out):
    return [step for step in STEPS if step != left_out]


@dataclass
class Trial:
    """One Pod, with a proxy of its own, and a second host if the proxy redirects."""

    image: str
    kind: str
    login: str
    proxy: Proxy
    second: Host | None = None
    result: Result | None = None

    def expect(self, *outcomes):
        found = self.result.outcome.split(" and ")
        assert set(found) <= set(outcomes), f"{self.image}, {self.kind}, {self.login}: {self.result}"

    @property
    def verdict(self):
        return VERDICTS[self.image]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with private_images(tmp_path_factory.mktemp("registry")) as lab:
        yield lab


@pytest.fixture(scope="module")
def second_hosts(lab):
    """Makes each kind of host that a proxy redirects to."""

    def store(request):
        return lab.source.call(request.method, request.target)

    def challenging(challenge):
        return lambda request: (401, {"WWW-Authenticate": challenge(request)}, b"")

    def second(script):
        return Host(script, lab.certificate, "127.0.0.2")

    own_realm = challenging(lambda request: f'Bearer realm="{request.origin}/token",service="private"')
    with TokenRegistry(lab.source, "public", lab.certificate, is_public=True) as public:
        yield {
            "a store": lambda _proxy: second(store),
            "a store on another port": lambda _proxy: Host(store, lab.certificate),
            "a public registry": lambda _proxy: second(public.answer),
            "plain HTTP": lambda _proxy: Host(store, None),
            "its own realm": lambda _proxy: second(own_realm),
            "the first host's realm": lambda proxy: second(
                challenging(lambda _request: f'Bearer realm="{proxy.url}/token",service="private"')
            ),
            "a password": lambda _proxy: second(challenging(lambda _request: 'Basic realm="store"')),
        }


@pytest.fixture(scope="module")
def trials(lab, second_hosts):
    """The trials of a fault or a second host. One run of kanon makes those of every step, so their waits overlap."""
    # Their sockets come close to the usual limit of 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def run(name):
        made = []
        with ExitStack() as stack:
            for step, lasts, pod in itertools.product(STEPS, [False, True], PODS):
                proxy = stack.enter_context(Proxy(lab.registry, lab.certificate, PASSING_FAULTS.get(name), step, lasts))
                made.append(trial := Trial(*pod, proxy))
                if name in second_hosts:
                    trial.second = stack.enter_context(second_hosts[name](proxy))
                    proxy.fault = redirect_to(trial.second)
            pods = [pod_for(trial.kind, f"{trial.proxy.host}/{trial.image}:v1") for trial in made]
            logins = {trial.proxy.host: LOGINS[trial.login] for trial in made}
            results = lab.apply([lab.policy(kind) for kind in KINDS], pods, logins, RAYON_NUM_THREADS="16")
        for trial, result in zip(made, results, strict=True):
            trial.result = result
        return made

    def at(name, step, lasts):
        chosen = [trial for trial in runs[name].result() if (trial.proxy.step, trial.proxy.lasts) == (step, lasts)]
        # The other images do not need every step.
        assert all(trial.proxy.struck for trial in chosen if trial.image in ("signed", "wrongly-signed"))
        return chosen

    with ThreadPoolExecutor(2) as pool:
        runs = {name: pool.submit(run, name) for name in [*PASSING_FAULTS, *second_hosts]}
        yield at
        pool.shutdown(cancel_futures=True)


def test_the_images_are_private(lab):
    with Host(lab.registry.answer, lab.certificate) as host:
        policies, pods = [lab.policy("classic")], [pod_for("classic", f"{host.host}/signed:v1")]
        [result] = lab.apply(policies, pods, {})
        assert result.outcome == "fail" and "401" in result.message
        assert lab.registry.credentials_in(host.heard) == set()
        for login in LOGINS.values():
            assert lab.apply(policies, pods, {host.host: login})[0].outcome == "pass"
        assert lab.registry.credentials_in(host.heard) == {"password", "refresh token", "bearer token"}


@each_step
@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_single_fault_is_retried(trials, fault, step):
    for trial in trials(fault, step, lasts=False):
        trial.expect(trial.verdict)


@pytest.mark.parametrize("step", steps_but("ping"))
def test_a_retry_waits_as_long_as_the_registry_asks(trials, step):
    proxy = trials("429 for a second", step, lasts=False)[0].proxy
    first, second, *_ = (request.time for request in proxy.heard if step_of(request) == step)
    assert second - first >= 1


@each_step
@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_lasting_fault_is_an_error(trials, fault, step):
    for trial in trials(fault, step, lasts=True):
        if not trial.proxy.struck:
            trial.expect(trial.verdict)
        elif step == "ping" and "reset" not in fault:
            # A ping only finds the scheme, and any status does that.
            trial.expect(trial.verdict, "error")
        else:
            trial.expect("error")
            assert f"{trial.proxy.host}/{trial.image}" in trial.result.message
        assert len(trial.proxy.struck) <= 12, "a registry in trouble is asked too often"


@each_duration
@each_step
@pytest.mark.parametrize("second", [*WILLING, "plain HTTP", *DEMANDING])
def test_a_second_host_gets_no_credential(lab, trials, second, step, lasts):
    for trial in trials(second, step, lasts):
        assert lab.registry.credentials_in(trial.second.heard) == set()


@each_duration
@pytest.mark.parametrize("step", steps_but("token"))
@pytest.mark.parametrize("second", WILLING)
def test_a_redirect_to_a_host_that_needs_no_login_is_followed(trials, second, step, lasts):
    for trial in trials(second, step, lasts):
        trial.expect(trial.verdict)


@each_duration
@pytest.mark.parametrize(("second", "step"), [*itertools.product(DEMANDING, STEPS), *((it, "token") for it in WILLING)])
def test_a_second_host_that_refuses_causes_no_wrong_verdict(trials, second, step, lasts):
    for trial in trials(second, step, lasts):
        trial.expect(trial.verdict, "error")


@pytest.mark.parametrize("step", steps_but("ping"))
def test_a_redirect_to_plain_http_is_an_error(trials, step):
    for trial in trials("plain HTTP", step, lasts=True):
        trial.expect("error" if trial.proxy.struck else trial.verdict)
        assert trial.second.heard == []
