"""Stands in for rocprofv3, which needs an AMD GPU. It takes only the options that AMD's manual lists, as it lists them."""

import argparse
import subprocess
import sys
from pathlib import Path

TRACES = ("kernel", "hip-runtime", "hip-compiler", "hsa", "marker", "memory-copy")

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("-L", "--list-avail", action="store_true")
parser.add_argument("-d", "--output-directory", type=Path)
parser.add_argument("--output-format", nargs="+", choices=("csv", "json", "pftrace", "otf2", "rocpd"))
parser.add_argument("--pmc", nargs="*")
parser.add_argument("--kernel-include-regex")
parser.add_argument("--kernel-exclude-regex")
for trace in TRACES:
    parser.add_argument(f"--{trace}-trace", nargs="?", const=True, choices=("true", "false"))
words = [*sys.argv[1:], "--"]
asked, program = parser.parse_args(words[: words.index("--")]), words[words.index("--") + 1 : -1]

if asked.list_avail:
    sys.exit(print("GPU:0\nCounter_Name    :\tSQ_WAVES\nDescription :\tWaves\n\nCounter_Name    :\tL2CacheHit"))
status = subprocess.run(program).returncode
traced = [name for name, value in vars(asked).items() if name.endswith("_trace") and value]
others = (asked.pmc, asked.kernel_include_regex, asked.kernel_exclude_regex, asked.output_format)
(asked.output_directory / "asked").write_text(" ".join(map(str, (*traced, *others))))
(asked.output_directory / "host").mkdir()
(asked.output_directory / "host/7_kernel_trace.csv").write_text(
    '"Kind","Agent_Id","Queue_Id","Kernel_Id","Kernel_Name","Correlation_Id","Start_Timestamp","End_Timestamp"\n'
    '"KERNEL_DISPATCH",1,1,1,"gemm",1,1001,1501\n'
)
sys.exit(status)
