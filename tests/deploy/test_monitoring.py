"""The scrape configuration, the alerts and the autoscaler, with the real promtool."""

import os
import re
import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml

from tests.deploy.test_files import CONTAINER, DEPLOY, MANIFESTS
from tests.release.packaging import ROOT

PROMETHEUS, AUTOSCALING = DEPLOY / "prometheus", DEPLOY / "autoscaling"
(DEPLOYMENT,) = (each for each in MANIFESTS if each["kind"] == "Deployment")
AUTOSCALER = yaml.safe_load((AUTOSCALING / "autoscaler.yaml").read_text())
(JOB,) = yaml.safe_load((PROMETHEUS / "prometheus.yaml").read_text())["scrape_configs"]
RULES = yaml.safe_load((PROMETHEUS / "alerts.yaml").read_text())["groups"][0]["rules"]
(ADAPTER,) = yaml.safe_load((PROMETHEUS / "adapter-values.yaml").read_text())["rules"]["custom"]

# A sample a minute. A busy but healthy replica, and what each alert's fault would change.
HEALTHY = {
    "up": "1x40",
    "voxtalker_load": "0.7x10 1x2 0.7x27",
    'voxtalker_refused_total{cause="gpu"}': "0x10 900x30",  # one burst
    'voxtalker_refused_total{cause="tenant_limit"}': "0+600x40",
    'voxtalker_refused_total{cause="tenant_rate"}': "0+600x40",
    "voxtalker_dry_streams_total": "0+1x40",
    'voxtalker_finished_total{reason="stop"}': "0+600x40",
    'voxtalker_finished_total{reason="error"}': "0+1x40",
    "voxtalker_tenants_file_bad": "0x40",
}
FAULTS = {
    "VoxtalkerDown": {"up": "1x20 0x20"},
    "VoxtalkerNearlyFull": {"voxtalker_load": "0.9x40"},
    "VoxtalkerRefusing": {'voxtalker_refused_total{cause="gpu"}': "0+60x40"},
    "VoxtalkerStreamsStall": {"voxtalker_dry_streams_total": "0+30x40"},
    "VoxtalkerFailing": {'voxtalker_finished_total{reason="error"}': "0+30x40"},
    "VoxtalkerTenantsFileBad": {"voxtalker_tenants_file_bad": "0x20 1x20"},
}


def promtool(*arguments):
    """`make promtool` unpacks one into .venv."""
    folders = [str(ROOT / ".venv" / "prometheus" / "usr" / "bin"), *os.get_exec_path()]
    if not (program := shutil.which("promtool", path=os.pathsep.join(folders))):
        (pytest.fail if os.environ.get("REQUIRE_PROMTOOL") else pytest.skip)("needs promtool")
    result = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def check_queries(folder, series, expected):
    """`expected` gives each query's samples after 35 minutes of these series from one pod."""

    def of_a_pod(name):
        metric, _, labels = name.removesuffix("}").partition("{")
        return f'{metric}{{job="{JOB["job_name"]}",namespace="n",pod="p",{labels}}}'

    case = {
        "interval": "1m",
        "input_series": [{"series": of_a_pod(name), "values": v} for name, v in series.items()],
        "promql_expr_test": [
            {"expr": query, "eval_time": "35m", "exp_samples": samples}
            for query, samples in expected.items()
        ],
    }
    tests = {"rule_files": [str(PROMETHEUS / "alerts.yaml")], "tests": [case]}
    (folder / "tests.yaml").write_text(yaml.safe_dump(tests))
    promtool("test", "rules", folder / "tests.yaml")


def test_promtool_accepts_the_configuration_and_its_rules(tmp_path):
    """Debian builds it without Kubernetes' discovery, so that part is left out."""
    config = yaml.safe_load((PROMETHEUS / "prometheus.yaml").read_text())
    del config["scrape_configs"][0]["kubernetes_sd_configs"]
    (tmp_path / "prometheus.yaml").write_text(yaml.safe_dump(config))
    shutil.copy(PROMETHEUS / "alerts.yaml", tmp_path)
    promtool("check", "config", tmp_path / "prometheus.yaml")


@pytest.mark.parametrize("alert", [None, *(rule["alert"] for rule in RULES)])
def test_each_fault_fires_its_alert_alone_and_a_burst_fires_none(alert, tmp_path):
    fired = 'group by (alertname) (max_over_time(ALERTS{alertstate="firing"}[1h]))'
    samples = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
    check_queries(tmp_path, HEALTHY | (FAULTS[alert] if alert else {}), {fired: samples})


def test_the_adapter_gives_the_autoscaler_each_pods_load(tmp_path):
    (metric,) = AUTOSCALER["spec"]["metrics"]
    fields = {
        "Series": metric["pods"]["metric"]["name"],
        "GroupBy": "pod",
        "LabelMatchers": 'namespace="n",pod=~"p|q"',
    }
    query = re.sub(r"<<\.(\w+)>>", lambda found: fields[found[1]], ADAPTER["metricsQuery"])
    load = [{"labels": '{pod="p"}', "value": 0.7}]
    check_queries(
        tmp_path, HEALTHY, {query: load, f"max by (pod) ({ADAPTER['seriesQuery']})": load}
    )


@pytest.mark.parametrize("version", ["1.32", kubernetes_validate.latest_version()])
def test_the_autoscaler_fits_kubernetes_schemas(version):
    kubernetes_validate.validate(AUTOSCALER, version, strict=True)


def test_the_files_name_the_deployments_own_pods():
    target = AUTOSCALER["spec"]["scaleTargetRef"]
    assert (target["kind"], target["name"]) == ("Deployment", DEPLOYMENT["metadata"]["name"])
    overlay = yaml.safe_load((AUTOSCALING / "kustomization.yaml").read_text())
    assert all((AUTOSCALING / name).exists() for name in overlay["resources"])
    assert overlay["patches"][0]["target"]["name"] == target["name"]
    name, value = JOB["kubernetes_sd_configs"][0]["selectors"][0]["label"].split("=")
    assert DEPLOYMENT["spec"]["template"]["metadata"]["labels"][name] == value
    assert JOB["relabel_configs"][0]["regex"] == CONTAINER["ports"][0]["name"]
    labels = {rule.get("target_label") for rule in JOB["relabel_configs"]}
    assert set(ADAPTER["resources"]["overrides"]) <= labels


def test_a_server_has_every_metric_that_the_files_name(api):
    text = "".join(file.read_text() for file in [*PROMETHEUS.iterdir(), *AUTOSCALING.iterdir()])
    served = re.findall(r"^# TYPE (\w+)", api.get("/metrics").text, re.MULTILINE)
    only_with_tenants = {"voxtalker_tenants_file_bad"}
    assert set(re.findall(r"voxtalker_\w+", text)) - set(served) == only_with_tenants
