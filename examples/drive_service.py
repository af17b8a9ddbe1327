"""Start `service.py` with two workers, and send it digits until its rule saves trees."""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
from sklearn.datasets import load_digits

N_TRAINING, N_TREES, ROUND, PAUSE_SECONDS = 800, 60, 400, 5


def drive(address: str, n_rounds: int) -> None:
    images, digits = (values[N_TRAINING:] for values in load_digits(return_X_y=True))
    rows = np.random.default_rng(0).integers(len(digits), size=(n_rounds, ROUND))
    # Each request has a connection of its own, so that it may reach either worker.
    with httpx.Client(
        base_url=address, timeout=120, trust_env=False, headers={"Connection": "close"}
    ) as client:

        def ask(number: int) -> dict[str, int]:
            image = {"id": str(number), "pixels": images[rows.flat[number]].tolist()}
            return client.post("/digit", json=image).raise_for_status().json()

        shares, workers = [], set()
        for count, chosen in enumerate(rows):
            with ThreadPoolExecutor(4) as pool:
                replies = list(pool.map(ask, range(count * ROUND, (count + 1) * ROUND)))
            workers |= {reply["worker"] for reply in replies}
            shares.append(np.mean([reply["trees"] for reply in replies]) / N_TREES)
            accuracy = np.mean([reply["digit"] for reply in replies] == digits[chosen])
            print(f"Round {count + 1}: {shares[-1]:.0%} of the trees, {accuracy:.1%} right.")
            time.sleep(PAUSE_SECONDS)
    if len(workers) < 2 or shares[-1] > 0.7:
        sys.exit(f"Expected a saving from two workers, but {len(workers)} used {shares[-1]:.0%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=8, help=f"of {ROUND} requests each")
    parser.add_argument("--store", help="a path or a URL (default: a temporary file)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, socket.create_server(("127.0.0.1", 0)) as port:
        store = options.store or os.path.join(folder, "audits.db")
        command = [sys.executable, "-m", "uvicorn", "service:app", "--workers", "2"]
        command += ["--app-dir", str(Path(__file__).parent), "--fd", str(port.fileno())]
        command += ["--log-level", "warning", "--timeout-worker-healthcheck", "120"]
        environment = os.environ | {"ETCSTAT_STORE": store}
        with subprocess.Popen(command, env=environment, pass_fds=[port.fileno()]) as server:
            try:
                drive(f"http://127.0.0.1:{port.getsockname()[1]}", options.rounds)
            finally:
                server.terminate()
        subprocess.run([sys.executable, "-m", "etcstat", "status", store], check=True)


if __name__ == "__main__":
    main()
