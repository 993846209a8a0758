"""The container files, against their schemas and against the product. No container is run."""

import json
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import httpx
import kubernetes_validate
import pytest
import yaml

from tests.deploy.nginx import find_nginx, nginx
from tests.entrypoints.api import wait_for
from tests.release.packaging import ROOT, uv
from vllm_voxtalker.engine.compat import VERSIONS
from vllm_voxtalker.engine.front.app import HEALTH
from vllm_voxtalker.engine.front.in_process import parse_flags
from vllm_voxtalker.engine.shared.lifetime import EXIT_SECONDS
from vllm_voxtalker.settings import Settings

DEPLOY = ROOT / "deploy"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
IMAGE = f"{PROJECT['name']}:{PROJECT['version']}"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ")
COMPOSED = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["speech"]
KUSTOMIZATION = yaml.safe_load((DEPLOY / "kubernetes" / "kustomization.yaml").read_text())
MANIFESTS = [
    manifest
    for name in KUSTOMIZATION["resources"]
    for manifest in yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text())
]
(POD,) = (each["spec"]["template"]["spec"] for each in MANIFESTS if each["kind"] == "Deployment")
(CONTAINER,) = POD["containers"]


def instructions(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)


VARIABLES = dict(pair.split("=") for line in instructions("ENV") for pair in line.split())
VOLUMES = json.loads(*instructions("VOLUME"))


@pytest.mark.parametrize("version", ["1.32", kubernetes_validate.latest_version()])
def test_the_manifests_fit_kubernetes_schemas(version):
    for manifest in MANIFESTS:
        kubernetes_validate.validate(manifest, version, strict=True)
    made = {each["metadata"]["name"] for each in MANIFESTS}
    claims = [volume.get("persistentVolumeClaim") for volume in POD["volumes"]]
    assert {claim["claimName"] for claim in claims if claim} <= made
    mounted = {mount["name"] for mount in CONTAINER["volumeMounts"]}
    assert mounted == {volume["name"] for volume in POD["volumes"]}


def test_the_compose_file_fits_its_schema():
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    subprocess.run([*command, DEPLOY / "compose.yaml"], check=True)


def test_the_image_has_the_newest_vllm_that_we_support_and_all_that_the_wheel_needs():
    (base,) = instructions("FROM")
    assert base.startswith(f"vllm/vllm-openai:v{VERSIONS[-1]}.")
    copied = {source for line in instructions("COPY") for source in line.split()[:-1]}
    assert copied == {"pyproject.toml", PROJECT["readme"], "LICENSE", "vllm_voxtalker"}
    kept = re.findall("^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert set(kept) == copied
    assert json.loads(*instructions("ENTRYPOINT")) == [*PROJECT["scripts"], "serve"]
    assert COMPOSED["image"] == CONTAINER["image"] == IMAGE
    assert [str(parse_flags(json.loads(*instructions("CMD"))).port)] == instructions("EXPOSE")


def test_voices_weights_and_kernels_each_land_on_a_volume():
    code = (
        "import huggingface_hub.constants as hub, platformdirs, triton;"
        "from vllm_voxtalker.settings import Settings;"
        "print(Settings().voices_folder, hub.HF_HUB_CACHE, triton.knobs.cache.dir,"
        "platformdirs.user_cache_path())"
    )
    folders = subprocess.check_output([sys.executable, "-c", code], env=VARIABLES, cwd=ROOT).split()
    voices, weights, kernels = VOLUMES
    for folder, volume in zip(folders, [voices, weights, kernels, kernels], strict=True):
        assert Path(folder.decode()).is_relative_to(volume)


WAYS = {
    "compose": (
        COMPOSED["command"],
        int(COMPOSED["stop_grace_period"].removesuffix("s")),
        [re.search(":(/[^:]+)", volume)[1] for volume in COMPOSED["volumes"]],
        int(COMPOSED["ports"][0].rpartition(":")[2]),
    ),
    "kubernetes": (
        CONTAINER["args"],
        POD["terminationGracePeriodSeconds"]
        - int(CONTAINER["lifecycle"]["preStop"]["exec"]["command"][1]),
        [mount["mountPath"] for mount in CONTAINER["volumeMounts"]],
        CONTAINER["ports"][0]["containerPort"],
    ),
}


@pytest.mark.parametrize(("command", "grace", "mounts", "port"), WAYS.values(), ids=WAYS)
def test_the_flags_parse_and_fit_the_grace_period_and_the_mounts(command, grace, mounts, port):
    flags = parse_flags(command)
    assert 0 < flags.shutdown_timeout < grace - EXIT_SECONDS
    assert flags.port == port
    tenants = Settings.from_additional_config(flags.additional_config).tenants_file
    assert {*VOLUMES, str(tenants.parent)} <= set(mounts)


def test_live_keys_stay_out_of_git_and_the_sdist(tmp_path):
    assert not [volume for volume in COMPOSED["volumes"] if volume.startswith(".")]
    assert "deploy/tenants" not in (ROOT / "docs" / "containers.md").read_text()
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, tmp_path)
    keys = ["deploy/tenants/tenants.yaml", "deploy/tenants/old", "deploy/kubernetes/tenants.yml"]
    for name in (*keys, "deploy/compose.yaml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    uv("build", "--sdist", "--out-dir", tmp_path / "dist", tmp_path)
    with tarfile.open(*tmp_path.glob("dist/*.tar.gz")) as sdist:
        packed = [name.partition("/")[2] for name in sdist.getnames() if "/deploy/" in name]
    assert packed == ["deploy/compose.yaml"]
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    ignored = subprocess.check_output(["git", "check-ignore", *keys], cwd=tmp_path, text=True)
    assert ignored.split() == keys


def test_the_probes_ask_routes_that_exist():
    paths = [
        CONTAINER[f"{kind}Probe"]["httpGet"]["path"]
        for kind in ("startup", "readiness", "liveness")
    ]
    paths += re.findall(r"127\.0\.0\.1:8000(/\w+)", *instructions("HEALTHCHECK"))
    assert len(paths) == 4 and set(paths) <= set(HEALTH)


def test_nginx_logs_no_key_from_a_query(tmp_path):
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as replica:
        Thread(target=replica.handle_request, daemon=True).start()
        with nginx(find_nginx(), tmp_path, [replica.server_port] * 2) as proxy:
            httpx.get(f"{proxy.url}/cartesia/voices?api_key=SECRET", trust_env=False)
            wait_for((tmp_path / "own.log").read_text)
    logged = (tmp_path / "own.log").read_text()
    assert "GET /cartesia/voices" in logged and "SECRET" not in logged


def test_nginx_takes_the_largest_body_that_the_server_does():
    limit = f"client_max_body_size {Settings().max_body_bytes >> 20}m;"
    assert limit in (DEPLOY / "nginx.conf").read_text()
