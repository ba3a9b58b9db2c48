"""What the chart tells the operator: JSON in RANKSCOPE_SETTINGS, and a few variables about its own pod."""

import os
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from rankscope.api.job_report import Price
from rankscope.api.model import Model


class DefaultDestination(Model):
    url: str = ""
    endpoint: str = ""
    region: str = ""
    secret_name: str = ""  # in the operator's namespace; without it, the operator's own identity is used
    server_side_encryption: str = ""
    kms_key_id: str = ""


class SidecarSettings(Model):
    image: str
    pull_policy: str = "IfNotPresent"
    pull_secrets: list[str] = []
    run_as_user: int | None = 65532
    requests: dict[str, str] = {"cpu": "50m", "memory": "40Mi"}
    limits: dict[str, str] = {"cpu": "1", "memory": "512Mi"}


class InjectionSettings(Model):
    guard: Literal["auto", "always", "annotation"] = "auto"
    kineto_start: Literal["late", "early"] = "late"
    kineto_init_delay_seconds: int | None = None
    teardown_cupti: bool = False


class DcgmExporterSettings(Model):
    namespace: str = "gpu-operator"
    selectors: list[str] = ["app=nvidia-dcgm-exporter", "app.kubernetes.io/name=dcgm-exporter"]
    port: int = 9400
    interval_seconds: float = 30


class Limits(Model):
    """For each namespace."""

    sessions: int = 1000  # that have not ended
    schedules: int = 500
    watches: int = 100


class Settings(Model):
    namespace: str
    hub_service: str
    hub_port: int = 8443
    webhook_service: str
    webhook_port: int = 10250
    health_port: int = 8081
    webhook_configuration: str
    tls_secret: str
    lease: str
    controller_selector: str
    certificate_lifetime_seconds: int = 90 * 86400
    upload_timeout_seconds: int = Field(300, alias="uploadPatienceSeconds")
    destination: DefaultDestination = DefaultDestination()
    allowed_endpoints: list[str] = []
    sidecar: SidecarSettings
    injection: InjectionSettings = InjectionSettings()
    dcgm_exporter: DcgmExporterSettings = DcgmExporterSettings()
    limits: Limits = Limits()
    price: Price = Price(gpu_hour=0)
    pod_name: str = Field(default_factory=lambda: os.environ["POD_NAME"])
    pod_ip: str = Field(default_factory=lambda: os.environ["POD_IP"])
    service_account_dir: Path = Field(default_factory=lambda: Path(os.environ["RANKSCOPE_SERVICE_ACCOUNT_DIR"]))

    @classmethod
    def from_environment(cls) -> Self:
        return cls.model_validate_json(os.environ["RANKSCOPE_SETTINGS"])

    @property
    def hub_host(self) -> str:
        return f"{self.hub_service}.{self.namespace}.svc"

    @property
    def webhook_host(self) -> str:
        return f"{self.webhook_service}.{self.namespace}.svc"
