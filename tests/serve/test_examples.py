import json
import math
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from jaxdeleg.serve import save_policy

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(script, *arguments, **options):
    return subprocess.check_output(
        [sys.executable, EXAMPLES / script, *arguments], text=True, **options
    )


def test_the_worked_example_goes_from_a_table_to_a_live_decision(tmp_path):
    printed = run("own_table.py", cwd=tmp_path)
    assert printed.startswith("Within 1 point of large for")
    assert "Answer: returns" in printed
    assert not any(tmp_path.iterdir())


class Models(BaseHTTPRequestHandler):
    """The small model is down, the medium one unsure, and the large one sure."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, request["model"], request["messages"][0]["content"]))
        if request["model"] == "small":
            return self.send_error(500)
        text, chance = {"medium": ("4", 0.4), "large": ("b.", 0.99)}[request["model"]]
        choice = {
            "message": {"role": "assistant", "content": text},
            "logprobs": {"content": [{"token": text, "logprob": math.log(chance)}]},
        }
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        return self.wfile.write(json.dumps({"choices": [choice]}).encode())


def test_the_openai_example_against_a_local_server(tmp_path, choose, cascade, table):
    pytest.importorskip("openai")
    folder = save_policy(choose(table, (cascade(table), 1.0)), tmp_path)
    environment = {**os.environ, "OPENAI_API_KEY": "unused", "no_proxy": "127.0.0.1"}
    with ThreadingHTTPServer(("127.0.0.1", 0), Models) as server:
        server.seen = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = ["--base-url", f"http://127.0.0.1:{server.server_port}/v1", "--logprobs"]
        try:
            printed = run(
                "integrations/openai_client.py", folder, "Why?", *options, env=environment
            )
        finally:
            server.shutdown()
    assert printed == "Answer: 'B', with probability 0.88\nAsked medium, large for 13\n"
    assert server.seen == [("/v1/chat/completions", model, "Why?") for model in table.agents]


def test_the_three_commands_go_from_questions_to_served_answers(tmp_path):
    options = ["--policies", "best-single", "--seeds", "2", "--cost-weights", "0"]
    environment = {**os.environ, "no_proxy": "127.0.0.1"}
    printed = run("three_commands.py", *options, cwd=tmp_path, env=environment)
    assert "Wrote table: 8,985 answers." in printed
    assert "The answer is 0.  (kernel-svm, for 50944)" in printed
