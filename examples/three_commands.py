"""From questions to an endpoint: `collect`, `run` and `serve`, without a key.

    pip install ".[live]"
    python examples/three_commands.py

A stand-in provider on this machine replays the built-in table as prose. For real models, put their
addresses in agents.csv. Further arguments go to `jaxdeleg run`.
"""

import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from openai import OpenAI
from stand_in import StandIn, question, replaying, write_inputs

import jaxdeleg as jd


def command(words):
    print(f"\n$ jaxdeleg {words}", flush=True)
    return [
        shutil.which("jaxdeleg", path=sysconfig.get_path("scripts")) or "jaxdeleg",
        *words.split(),
    ]


table = jd.load()
run_options = " ".join(sys.argv[1:]) or "--policies cascade,best-single --seeds 5"

with StandIn(replaying(table)) as provider, tempfile.TemporaryDirectory() as folder:
    write_inputs(table, provider.url, Path(folder))
    collect = command("collect questions.csv --agents agents.csv --out table")
    subprocess.run(collect, cwd=folder, check=True)
    subprocess.run(command(f"run table --out out {run_options}"), cwd=folder, check=True)

    serve = command("serve out/policy --agents agents.csv --port 0")
    with subprocess.Popen(serve, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stdout:
                print(line, end="")
                if address := re.search(r"http://\S+", line):
                    break
            client = OpenAI(base_url=address[0], api_key="unused")
            for item in table.items[:3]:
                messages = [{"role": "user", "content": question(item)}]
                reply = client.chat.completions.create(model="jaxdeleg", messages=messages)
                path, cost = " > ".join(reply.jaxdeleg["path"]), reply.jaxdeleg["cost"]
                print(f"{reply.choices[0].message.content}  ({path}, for {cost:g})")
        finally:
            server.terminate()
