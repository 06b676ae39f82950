"""A stand-in for nvidia-smi, with the real one's messages and exit codes. It reads smi.json beside itself:

gpus       a list of mappings from CSV header to cell
processes  rows of `--query-compute-apps`
lost, hung indexes of GPUs; a query that includes one fails whole, or never ends
say        {start of the arguments: [output, exit code]}, in place of the usual answer
"""

import json
import sys
import time
from pathlib import Path

HERE = Path(sys.argv[0]).parent
node = json.loads((HERE / "smi.json").read_text())
arguments = sys.argv[1:]
with (HERE / "smi.calls").open("a") as log:
    print(*arguments, file=log)


def leave(text, code=0):
    print(text)
    sys.exit(code)


def table(headers, rows):
    leave("\n".join(", ".join(cells) for cells in (headers, *rows)))


for start, (text, code) in node.get("say", {}).items():
    if " ".join(arguments).startswith(start):
        leave(text, code)

headers = {header.split(" [")[0]: header for header in node["gpus"][0]}
switch, _, names = arguments[0].partition("=")
if switch == "--help-query-gpu":
    leave("\n\n".join(f'"{name}"\nWhat {name} means.' for name in headers))
if switch == "--version":
    leave("NVML version        : 590.48\nCUDA Version        : 13.1")

if not switch.startswith("--query"):
    leave("Invalid combination of input arguments. Please run 'nvidia-smi -h' for help.", 2)

unknown = [name for name in names.split(",") if name not in headers]
if switch == "--query-gpu" and unknown:
    leave(f'Field "{unknown[0]}" is not a valid field to query.\n', 2)

indexes = [int(arguments[arguments.index("-i") + 1])] if "-i" in arguments else range(len(node["gpus"]))
if indexes[0] >= len(node["gpus"]):
    leave("No devices were found", 6)
if set(indexes) & set(node.get("hung", ())):
    time.sleep(300)
for index in set(indexes) & set(node.get("lost", ())):
    address = node["gpus"][index]["pci.bus_id"][4:]
    leave(f"Unable to determine the device handle for GPU {address}: GPU is lost.  Reboot the system to recover", 15)

gpus = [node["gpus"][index] for index in indexes]
if switch == "--query-compute-apps":
    rows = [[row] for row in node.get("processes", ()) if any(row.startswith(gpu["uuid"]) for gpu in gpus)]
    if "process_name" not in names:
        cells = [row.split(", ") for (row,) in rows]
        table(["gpu_uuid", "pid", "used_gpu_memory [MiB]"], [[*row[:2], row[-1]] for row in cells])
    table(["gpu_uuid", "pid", "process_name", "used_gpu_memory [MiB]"], rows)
wanted = [headers[name] for name in names.split(",")]
table(wanted, [[gpu[header] for header in wanted] for gpu in gpus])
