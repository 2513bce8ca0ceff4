"""Time and peak memory of `--help`, and of reading a million-row CSV. Linux only."""

import csv
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import data_folder

import extrabert as eb

# The kernel's own count for a child would include the memory of this process, from before the child's exec.
PRINT_PEAK = "import atexit, sys; atexit.register(lambda: sys.stderr.write(open('/proc/self/status').read()))\n"


def measure(code: str, *arguments: object, stdin=None) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-c", PRINT_PEAK + code, *map(str, arguments)]
    done = subprocess.run(
        command, stdin=stdin, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True
    )
    peak = int(done.stderr.partition("VmHWM:")[2].split()[0]) * 1024
    return f"{time.perf_counter() - start:.2f} s, peak {peak / 1e6:,.0f} MB"


def write_table(path: Path, examples, rows: int) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text", "label"])
        writer.writerows((n, e.text, e.label) for n, e in zip(range(rows), itertools.cycle(examples)))
    return path


def main():
    banking = eb.data.read(data_folder() / "banking77/train.csv")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tables = {rows: write_table(folder / f"{rows}.csv", banking, rows) for rows in (100_000, 1_000_000)}
        command = "from extrabert.cli import main; main()"
        print("--help:", measure(command, "--help"))
        for rows, path in tables.items():
            reading = measure("import extrabert as eb; eb.data.read(sys.argv[1])", path)
            print(f"read {rows:,} rows ({path.stat().st_size / 1e6:.0f} MB): {reading}", flush=True)


if __name__ == "__main__":
    main()
