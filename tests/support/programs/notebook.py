"""usage: notebook.py KERNEL one-by-one|all-at-once CELL...

Runs cells in a real Jupyter kernel, on loopback, and prints each one's status and output as JSON.
"""

import json
import sys

from jupyter_client.manager import KernelManager

PATIENCE = 120
kernel, pace, *cells = sys.argv[1:]
manager = KernelManager(kernel_name=kernel, ip="127.0.0.1")
manager.start_kernel(stdout=sys.stderr)
client = manager.client()
client.start_channels()
client.wait_for_ready(PATIENCE)


def outcome(request):
    output = ""
    while True:
        message = client.get_iopub_msg(timeout=PATIENCE)
        content = message["content"]
        if message["parent_header"].get("msg_id") == request:
            output += content.get("text", "") + content.get("ename", "") + content.get("evalue", "")
            if content.get("execution_state") == "idle":
                break
    while (reply := client.get_shell_msg(timeout=PATIENCE))["parent_header"]["msg_id"] != request:
        pass
    return reply["content"]["status"], output


requests = map(client.execute, cells)
print(json.dumps([outcome(request) for request in (list(requests) if pace == "all-at-once" else requests)]))
client.stop_channels()
manager.shutdown_kernel(now=True)
