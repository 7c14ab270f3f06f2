"""Starts a Triton server on loopback, and sends growing tensors through its Python backend and back.

The server loads this file again, as the model.
"""

import contextlib
import http.client
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

MIB = 1 << 20
PORT = 8000
CONFIG = """
backend: "python"
input { name: "in", data_type: TYPE_UINT8, dims: -1 }
output { name: "out", data_type: TYPE_UINT8, dims: -1 }
instance_group { kind: KIND_CPU }
"""


class TritonPythonModel:
    def execute(self, requests):
        import triton_python_backend_utils as triton

        inputs = (triton.get_input_tensor_by_name(request, "in").as_numpy() for request in requests)
        return [triton.InferenceResponse([triton.Tensor("out", values[::-1].copy())]) for values in inputs]


def start():
    package = Path(importlib.util.find_spec("pytriton").origin).parent
    home, model = package / "tritonserver", Path("models/reverse").resolve()
    (model / "1").mkdir(parents=True, exist_ok=True)
    (model / "config.pbtxt").write_text(CONFIG)
    shutil.copy(__file__, model / "1/model.py")
    stub = home / f"python_backend_stubs/3.{sys.version_info.minor}/triton_python_backend_stub"
    backends = shutil.copytree(home / "backends", Path("backends").resolve(), dirs_exist_ok=True)
    Path(shutil.copy(stub, backends / "python")).chmod(0o755)
    options = [f"--model-repository={model.parent}", f"--backend-directory={backends}"]
    options += ["--http-address=127.0.0.1", f"--http-port={PORT}", "--allow-grpc=0", "--allow-metrics=0"]
    env = {"PYTHONHOME": sys.prefix, "LD_LIBRARY_PATH": f"{package.parent}/nvidia_pytriton.libs:{sys.prefix}/lib"}
    return subprocess.Popen([home / "bin/tritonserver", *options], env=os.environ | env, stdout=sys.stderr)


def connect(server):
    while server.poll() is None:
        try:
            (connection := http.client.HTTPConnection("127.0.0.1", PORT)).connect()
            return connection
        except ConnectionRefusedError:
            time.sleep(0.1)
    sys.exit(f"the server ended with {server.returncode}")


def infer(connection, values):
    tensor = {"name": "in", "shape": [len(values)], "datatype": "UINT8"}
    tensor["parameters"] = {"binary_data_size": len(values)}
    head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    connection.request(
        "POST", "/v2/models/reverse/infer", head + values, {"Inference-Header-Content-Length": len(head)}
    )
    response = connection.getresponse()
    body = response.read()
    assert response.status == 200, body
    return body[int(response.headers["Inference-Header-Content-Length"]) :]


if __name__ == "__main__":
    server = start()
    try:
        with contextlib.closing(connect(server)) as connection:
            for size in 1, 8, 48:
                values = os.urandom(size * MIB)
                assert infer(connection, values) == values[::-1]
    finally:
        server.terminate()
        server.wait()
    print("OK")
