"""A small valid sample of each kind of file that jaxdeleg reads: contents by file name."""

import gzip
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
from mutations import unzipped, zipped

STORED = Path(__file__).with_name("stored") / "version_1"

LONG = b"""item,agent,sample,answer,label,cost,conf,latency,group,text,tokens_in,tokens_out
q1,a,0,B,B,0.5,0.9,1,g,"One, or two?",10,1
q1,a,1,b,B,0.5,0.8,1,g,"One, or two?",10,1
q1,b,0,A,B,2,0.6,3,g,"One, or two?",12,2
q2,a,0,,A,0.5,,1,h,Why?,9,0
q2,b,0,A,A,2,1,2,h,Why?,9,1
"""
WIDE = b"Title\nid;gold;a;a_cost;b_score;b_cost\n1;B;B;0,5;1;2\n2;A;;$0,5;50%;2\n"
PRICES = b"agent,cost,input_price,output_price\na,0.1,,\nb,,2.5,10\n"
ROWS = pd.read_csv(io.BytesIO(LONG))


def written(write):
    data = io.BytesIO()
    write(data)
    return data.getvalue()


def as_json(*values):
    return "\n".join(map(json.dumps, values)).encode()


def stored(name):
    return {path.name: path.read_bytes() for path in sorted((STORED / name).iterdir())}


def resume(table, folder):
    """Runs the stored checkpoint's sweep, from whatever the folder holds."""
    from jaxdeleg.sweeps import sweep

    return sweep(table, ["best-single", "cascade"], cost_weights=[0.2], seeds=2, checkpoint=folder)


def workbook():
    def write(data):
        with pd.ExcelWriter(data, engine="openpyxl") as book:
            ROWS.to_excel(book, sheet_name="answers", index=False)
            book.sheets["answers"].merge_cells("A2:A4")
            pd.read_csv(io.BytesIO(PRICES)).to_excel(book, sheet_name="agents", index=False)

    parts = unzipped(written(write))
    return zipped({name: part for name, part in parts.items() if not name.startswith("docProps")})


def lm_eval():
    line = {"doc": {"question": "Why?"}, "filter": "none", "target": "1"}
    requests = {f"gen_args_{n}": {"arg_0": "Answer:", "arg_1": f" {n}x"} for n in range(2)}
    choice = {"arguments": requests, "filtered_resps": [["-2.5", "False"], ["-0.5", "True"]]}
    choice |= {"metrics": ["acc", "acc_norm"], "acc": 1.0, "acc_norm": 1.0}
    free = {"filtered_resps": ["4"], "target": "so #### 4", "exact_match": 1}
    results = {"model_name": "org/a", "configs": {"quiz": {"target_delimiter": " "}}}
    stamp = "2025-01-02T03-04-05"
    return {
        f"samples_quiz_{stamp}.jsonl": as_json(*(line | choice | {"doc_id": n} for n in (0, 1))),
        f"samples_sums_{stamp}.jsonl": as_json(line | free | {"doc_id": 0}),
        f"results_{stamp}.json": as_json(results),
    }


def helm(*, display):
    references = [
        {"output": {"text": "red"}, "tags": []},
        {"output": {"text": "blue"}, "tags": ["correct"]},
    ]
    instance = {"id": "id1", "input": {"text": "Sky?"}, "references": references, "split": "valid"}
    adapter = {"model": "org/a", "method": "multiple_choice_joint"}
    spec = {"name": "colours:a", "scenario_spec": {"args": {"a": 1}}, "adapter_spec": adapter}
    stats = {"exact_match": 1, "num_prompt_tokens": 50, "predicted_index": 1}
    trial = {"instance_id": "id1", "train_trial_index": 0}
    state = {"instance": instance, "train_trial_index": 0, "output_mapping": {"B": "blue"}}
    state["result"] = {"completions": [{"text": "B"}], "request_time": 0.5}
    means = [{"name": {"name": name}, "mean": mean} for name, mean in stats.items()]
    shown = trial | {"predicted_text": "B", "mapped_output": "blue", "stats": stats}
    full = {"scenario_state": {"request_states": [state]}}
    full["per_instance_stats"] = [trial | {"stats": means}]
    files = {"instances": [instance], "display_predictions": [shown]} if display else full
    return {f"{name}.json": as_json(each) for name, each in (files | {"run_spec": spec}).items()}


def inspect_ai(*, archive):
    spec = {"task": "quiz", "model": "org/a", "task_id": "x", "created": "2025"}
    sample = {
        "id": 1,
        "input": [{"role": "user", "content": "attachment://a"}],
        "attachments": {"a": "Why?"},
        "choices": ["x", "y"],
        "target": ["A"],
        "output": {"choices": [{"message": {"content": [{"type": "text", "text": "A"}]}}]},
        "scores": {"match": {"value": "C", "answer": "A"}, "more": {"value": {"f1": 0.5}}},
        "model_usage": {"org/a": {"input_tokens": 9, "output_tokens": 1, "total_cost": 0.1}},
        "working_time": 1.5,
    }
    header, samples = {"status": "success", "eval": spec}, [sample | {"epoch": n} for n in (1, 2)]
    if not archive:
        return {"log.json": as_json(header | {"samples": samples})}
    members = {f"samples/1_epoch_{each['epoch']}.json": as_json(each) for each in samples}
    return {"log.eval": zipped({"header.json": as_json(header)} | members)}


def nested_exports():
    body = {"model": "a", "choices": [{"message": {"content": "B"}}], "usage": {"prompt_tokens": 9}}
    batch = [{"custom_id": n, "response": {"body": body}} for n in (1, 2)]
    votes = [{"completed_by": n, "result": [{"value": {"choices": ["B"]}}]} for n in (1, 2)]
    tasks = [{"id": n, "data": {"text": f"Why {n}?"}, "annotations": votes} for n in (1, 2)]
    return {"batch.jsonl": as_json(*batch), "tasks.json": as_json({"tasks": tasks})}


TABLES = {
    "nested exports": nested_exports(),
    "ragged": {"answers.csv": b'item, agent, answer, ok\n1, "a", "B,\nC"\n2, a, B, x\n3, a, B\n'},
    "long": {"answers.csv": LONG},
    "wide": {"answers.csv.gz": gzip.compress(WIDE, mtime=0)},
    "workbook": {"book.xlsx": workbook()},
    "parquet": {"answers.parquet": ROWS.to_parquet()},
    "json lines": {"answers.jsonl": ROWS.to_json(orient="records", lines=True).encode()},
    "json list": {"answers.json": ROWS.to_json(orient="records").encode()},
    "folder": {
        "answers.tsv": b"item\tagent\tanswer\ttokens_in\ttokens_out\n1\ta\tB\t9\t1\n2\tb\tA\t9\t1",
        "items.csv": b"item,label,group,text\n1,B,g,Why?\n2,B,h,How?\n",
        "agents.csv": PRICES,
    },
    "file for each agent": {"a.csv": b"id,answer\n1,B\n", "b.jsonl": b'{"id": 1, "score": 1}'},
    "lm-eval": lm_eval(),
    "helm state": helm(display=False),
    "helm display": helm(display=True),
    "inspect json": inspect_ai(archive=False),
    "inspect archive": inspect_ai(archive=True),
}
GAMES = {
    "payoffs.nfg": b'NFG 1 R "T" { "A" "B" } { 2 2 }\n1 -1 0.5 1/3 2e1 0 3 4\n',
    "outcomes.nfg": b'NFG 1 R "\\"T" { "A" "B" } { { "u" "d" } { "l" } } "c"\n{ { "o" 1, 2 } } 1 0',
    "batch.npz": written(lambda data: np.savez(data, payoffs=np.ones((1, 2, 2, 2), "i1"))),
}
