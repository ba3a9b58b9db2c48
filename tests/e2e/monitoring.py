"""Real Prometheus and Alertmanager, with the chart's rules and the Slack recipe, and a receiver on loopback."""

import contextlib
import json
import re
import shutil
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

from rankscope_sandbox import assets
from tests.e2e import faults
from tests.ports import free_port
from tests.unit.charts.test_chart import named, render
from tests.waiting import eventually

IS_INSTALLED = all(map(shutil.which, ("prometheus", "promtool", "prometheus-alertmanager")))
MISSING = "Prometheus and Alertmanager are not installed; see make monitoring"
LINKS = "https://profiles.example.com"


def installed():
    """The rules, and the dashboard."""
    objects = render(
        {"metrics": {"prometheusRule": {"enabled": True, "reportUrlPrefix": LINKS}, "dashboard": {"enabled": True}}}
    )
    dashboard = named(objects, "ConfigMap", "rankscope-dashboard")["data"]["rankscope.json"]
    return named(objects, "PrometheusRule", "rankscope")["spec"], json.loads(dashboard)


class _Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
        self.send_response_only(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"ok")


class Monitoring:
    def __init__(self, prometheus, posts, dashboard):
        self._prometheus = prometheus
        self._posts = posts
        self._dashboard = dashboard

    def _ask(self, path, **query):
        with urllib.request.urlopen(
            f"http://{self._prometheus}/api/v1/{path}?{urllib.parse.urlencode(query)}"
        ) as answer:
            return json.load(answer)["data"]

    def query(self, expression):
        return self._ask("query", query=expression)["result"]

    def alerts(self, namespace, name=None):
        """Each time that the webhook receiver was told of one."""
        told = [alert for path, post in self._posts if path == "/webhook" for alert in post["alerts"]]
        return [
            one
            for one in told
            if one["labels"].get("namespace") == namespace and name in (None, one["labels"]["alertname"])
        ]

    def await_alert(self, namespace, name):
        return eventually(lambda: self.alerts(namespace, name), f"the alert {name}")[0]

    def await_slack(self, words):
        def found():
            messages = (one for path, post in self._posts if path == "/slack" for one in post["attachments"])
            return next((one for one in messages if words in one["title"]), None)

        return eventually(found, f"a Slack message with {words!r}")

    def empty_dashboard_queries(self, namespace):
        """With the variables as Grafana fills them in."""

        def filled(text):
            return text.replace("$namespace", namespace).replace("$workload", ".*").replace("$__range", "1h")

        queries = [target["expr"] for panel in self._dashboard["panels"] for target in panel["targets"]]
        empty = [query for query in queries if not self.query(filled(query))]
        for variable in self._dashboard["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            if not self._ask(f"label/{label}/values", **{"match[]": filled(series), "end": time.time()}):
                empty.append(variable["query"])
        return empty


@contextlib.contextmanager
def monitored(sandbox, folder):
    rules, dashboard = installed()
    prometheus, alertmanager = (f"127.0.0.1:{free_port()}" for _ in range(2))
    with ThreadingHTTPServer(("127.0.0.1", 0), _Receiver) as receiver, contextlib.ExitStack() as running:
        receiver.posts, url = [], f"http://127.0.0.1:{receiver.server_port}"
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        running.callback(receiver.shutdown)
        routing = yaml.safe_load((assets.examples() / "alertmanager/slack.yaml").read_text())
        routing["route"] |= {"group_wait": "0s", "group_interval": "1s"}
        routing["receivers"][0]["webhook_configs"] = [{"url": f"{url}/webhook"}]
        routing["receivers"][0]["slack_configs"][0]["api_url_file"] = str(folder / "slack-url")
        (folder / "slack-url").write_text(f"{url}/slack")
        targets = [f"{pod['status']['podIP']}:8081" for pod in faults.operator_pods(sandbox)]
        scraping = {
            "global": {"scrape_interval": "2s", "evaluation_interval": "2s"},
            "rule_files": ["rules.yaml"],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]},
            "scrape_configs": [
                {"job_name": "rankscope", "honor_labels": True, "static_configs": [{"targets": targets}]}
            ],
        }
        for name, content in {"rules": rules, "alertmanager": routing, "prometheus": scraping}.items():
            (folder / f"{name}.yaml").write_text(yaml.safe_dump(content))
        for program, address, *options in (
            ["prometheus-alertmanager", alertmanager, "--cluster.listen-address=", "--storage.path=alerts"],
            ["prometheus", prometheus, "--storage.tsdb.path=series"],
        ):
            name = program.rpartition("-")[2]
            command = [program, f"--config.file={name}.yaml", f"--web.listen-address={address}", *options]
            log = running.enter_context((folder / f"{name}.log").open("w"))
            running.callback(running.enter_context(subprocess.Popen(command, cwd=folder, stderr=log)).kill)
        yield Monitoring(prometheus, receiver.posts, dashboard)
