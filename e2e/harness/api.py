"""A small synchronous client. It shares nothing with Berth's own."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import urllib3

CLUSTER_SCOPED = {
    *("Node", "Namespace", "PriorityClass", "RuntimeClass", "Movement"),
    *("PersistentVolume", "StorageClass", "CSINode", "CSIDriver", "VolumeAttachment"),
    *("DeviceClass", "ResourceSlice"),
}


class ApiError(Exception):
    def __init__(self, status, message):
        super().__init__(f"{status}: {message}")
        self.status = status


class Api:
    def __init__(self, url, token=None, ca_file=None):
        self.url = url
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.pool = urllib3.PoolManager(maxsize=32, ca_certs=ca_file, retries=False)

    @classmethod
    def of(cls, plane):
        return cls(plane.url, plane.tokens["admin"], str(plane.ca_file))

    def call(self, method, path, body=None, content_type="application/json"):
        response = self.pool.request(
            method,
            self.url + path,
            body=None if body is None else json.dumps(body),
            headers=self.headers | {"Content-Type": content_type},
            timeout=120,
        )
        if response.status >= 300:
            raise ApiError(response.status, response.data.decode())
        return json.loads(response.data)

    def items(self, path):
        return self.call("GET", path)["items"]

    def create(self, manifest, namespace="default"):
        return self.call("POST", collection(manifest, namespace), manifest)

    def create_all(self, manifests, namespace="default"):
        """Several at a time, so in no certain order."""
        with ThreadPoolExecutor(8) as threads:
            for _ in threads.map(lambda each: self.create(each, namespace), manifests):
                pass


def collection(manifest, namespace="default"):
    version, kind = manifest["apiVersion"], manifest["kind"]
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    namespace = manifest["metadata"].get("namespace", namespace)
    scope = "" if kind in CLUSTER_SCOPED else f"/namespaces/{namespace}"
    plural = re.sub("ys$", "ies", re.sub("ss$", "sse", kind.lower()) + "s")
    return f"{root}{scope}/{plural}"


def fetch(url, timeout=30):
    """The status and the text. With no answer, the status is None."""
    try:
        response = urllib3.request("GET", url, timeout=timeout, retries=False)
    except urllib3.exceptions.HTTPError as error:
        return None, str(error)
    return response.status, response.data.decode()


def eventually(probe, timeout=60, interval=0.05):
    """Return the first true result. An AssertionError counts as "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = probe()
            assert result, f"not true within {timeout} s"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        time.sleep(interval)
