"""The KubeRay job, against Kubernetes' schemas and the command. No cluster runs it."""

import re
import shlex
import tomllib
from pathlib import Path
from typing import Any, Literal

import kubernetes_validate
import pytest
import yaml
from pydantic import BaseModel, ConfigDict

from vllm_voxtalker.entrypoints.cli.parser import parse

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
JOB, POLICY = yaml.safe_load_all((ROOT / "deploy/kubernetes/dataset-job.yaml").read_text())


class Closed(BaseModel):
    """Not KubeRay's own schema: only the fields of ray.io/v1 that the job uses."""

    model_config = ConfigDict(strict=True, extra="forbid")


class Head(Closed):
    rayStartParams: dict[str, str]
    template: dict[str, Any]


class Workers(Head):
    groupName: str
    replicas: int
    minReplicas: int
    maxReplicas: int


class Cluster(Closed):
    headGroupSpec: Head
    workerGroupSpecs: list[Workers]


class Spec(Closed):
    entrypoint: str
    submissionMode: Literal["K8sJobMode", "HTTPMode"]
    shutdownAfterJobFinishes: bool
    ttlSecondsAfterFinished: int
    rayClusterSpec: Cluster


class RayJob(Closed):
    apiVersion: Literal["ray.io/v1"]
    kind: Literal["RayJob"]
    metadata: dict[str, Any]
    spec: Spec


@pytest.fixture
def spec():
    return RayJob.model_validate(JOB).spec


def templates(spec):
    cluster = spec.rayClusterSpec
    return [group.template for group in (cluster.headGroupSpec, *cluster.workerGroupSpecs)]


@pytest.mark.parametrize("version", ["1.32", kubernetes_validate.latest_version()])
def test_its_pods_and_their_policy_fit_kubernetes_schemas(spec, version):
    kubernetes_validate.validate(POLICY, version, strict=True)
    for template in templates(spec):
        pod = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": JOB["metadata"]}
        kubernetes_validate.validate(pod | {"template": template}, version, strict=True)
        assert template["metadata"]["labels"] == POLICY["spec"]["podSelector"]["matchLabels"]


def test_the_command_parses_and_every_pod_has_its_folders_and_image(spec):
    program, *arguments = shlex.split(spec.entrypoint)
    args, (workers,) = parse(arguments), spec.rayClusterSpec.workerGroupSpecs
    assert program in PROJECT["scripts"] and args.gpus == workers.replicas
    base = re.search("^FROM (.*)", (ROOT / "deploy/Dockerfile.ray").read_text(), re.MULTILINE)[1]
    assert base == f"{PROJECT['name']}:{PROJECT['version']}"
    for template in templates(spec):
        (container,) = template["spec"]["containers"]
        assert container["image"] == base.replace(":", "-ray:")
        mounts = {Path(mount["mountPath"]) for mount in container["volumeMounts"]}
        assert {args.file.parent, Path(args.output).parent, args.voices_folder.parent} <= mounts
