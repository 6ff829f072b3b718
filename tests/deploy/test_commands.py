import pytest
import yaml

from support.containers import KEY, ROOT, Host, compose_services, has_monitoring

POINTS = {"points": [{"timestamp": 1_700_000_000 + 60 * i, "value": i % 7} for i in range(50)]}


def await_ready(host):
    host.until(lambda: host.colonnade("GET", "/readyz").is_success)


def post_points(host):
    reply = host.colonnade("POST", "/v1/streams/cpu/points", json=POINTS)
    return reply.raise_for_status().json()["results"]


@pytest.mark.parametrize(
    ("file", "device"),
    [("compose.cpu.yaml", "cpu"), pytest.param("compose.gpu.yaml", "cuda", marks=pytest.mark.gpu)],
)
def test_the_server_is_healthy_guarded_and_keeps_its_volume(tmp_path, file, device):
    service = compose_services(ROOT / "deploy" / file)["colonnade"]
    service["environment"]["COLONNADE_MAX_STREAMS"] = "64"  # Other tests share the device.
    with Host(tmp_path) as host:
        assert host.health_check() == 1
        host.up("colonnade", service)
        await_ready(host)
        assert host.health_check() == 0
        assert host.colonnade("GET", "/v1/status").json()["device"] == device
        assert host.http.get(host.url("8000") + "/v1/streams").status_code == 401
        scores = [result["raw_score"] for result in post_points(host)]
        assert host.stop("colonnade") == 0

        host.up("colonnade", service)
        await_ready(host)
        again = [(result["status"], result["raw_score"]) for result in post_points(host)]
        assert again == [("duplicate", score) for score in scores]


@pytest.mark.skipif(not has_monitoring(), reason="needs prometheus and prometheus-alertmanager")
def test_the_monitoring_profile_is_wired_up(tmp_path):
    services = compose_services(ROOT / "deploy/compose.cpu.yaml")
    with Host(tmp_path) as host:
        for name in ("alertmanager", "colonnade", "prometheus"):
            host.up(name, services[name])
            if name == "colonnade":
                await_ready(host)

        def prometheus(path):
            reply = host.http.get(f"{host.url('9090')}/api/v1/{path}")
            return reply.json()["data"] if reply.is_success else {}

        def health():
            return [target["health"] for target in prometheus("targets").get("activeTargets", ())]

        host.until(lambda: health() == ["up"] * 3)
        host.until(lambda: prometheus("alertmanagers")["activeAlertmanagers"])
        streams = host.until(lambda: host.colonnade("GET", "/v1/streams").json()["streams"])
        assert all(stream["id"].startswith("process_") for stream in streams)

        rules = host.paths["/etc/colonnade"] / "rules.yaml"
        assert all(stream["muted"] for stream in streams)
        asked = "  - {stream: cpu, silence_after: 1s, settings: {mute: false}}\ngroup_wait: 0s\n"
        rules.write_text(rules.read_text() + asked)
        host.colonnade("POST", "/v1/rules/reload").raise_for_status()
        host.colonnade("POST", "/v1/streams/cpu/points", json={"points": [{"value": 1}]})
        alerts = host.until(lambda: host.http.get(host.url("9093") + "/api/v2/alerts").json())
        assert alerts[0]["annotations"]["summary"].startswith("cpu: no data since")


def test_workers_find_the_server_under_kubernetes_and_compose(tmp_path):
    """On the CPU. The manifest's server gets one worker from the manifest, and one from Compose."""
    documents = list(yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text()))
    pods = [item["spec"]["template"]["spec"] for item in documents if "template" in item["spec"]]
    containers = {each["name"]: each["args"] for pod in pods for each in pod["containers"]}
    fleet = compose_services(ROOT / "deploy/compose.fleet.yaml")["colonnade"]["command"]
    assert {*fleet} ^ {*containers["server"]} == {"--data-dir=/data", "--data-dir=/data/colonnade"}
    containers["other"] = compose_services(ROOT / "deploy/compose.worker.yaml")["worker"]["command"]
    variables = {"API_KEY": KEY, "WORKER_SECRET": KEY, "PORT": "8000", "JOIN": "front-end:7000"}
    environment = {f"COLONNADE_{name}": text for name, text in variables.items()}
    with Host(tmp_path) as host:
        for name, arguments in containers.items():
            arguments = [word.replace("=cuda", "=cpu") for word in arguments]
            host.run(name, "colonnade", arguments, environment)
        await_ready(host)
        assert len(post_points(host)) == 50
        host.until(lambda: len(host.colonnade("GET", "/v1/status").json()["groups"]) == 2)
