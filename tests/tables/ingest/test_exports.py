"""Nested records, and the exports of other tools, in the shapes that those tools write."""

import json
import random

import pandas as pd
import pytest

from jaxdeleg.errors import InputError
from jaxdeleg.tables import load


def lines(records):
    return "\n".join(map(json.dumps, records))


NESTED = [
    {"q": {"n": n, "gold": "x"}, "runs": [{"by": "a", "out": ["x"]}, {"by": "b", "out": [said]}]}
    for n, said in enumerate("xy")
]
PATHS = {"item": "q.n", "label": "q.gold", "agent": "runs.by", "answer": "runs.out"}


def test_paths_lead_into_records_and_lists_in_every_format(write, tmp_path, accuracies):
    frame = pd.DataFrame(NESTED)
    frame.to_parquet(tmp_path / "a.parquet")
    sources = [
        frame,
        tmp_path / "a.parquet",
        write(frame.map(json.dumps).to_csv(index=False)),
        write(lines(NESTED), "a.jsonl"),
        write(json.dumps(NESTED), "a.json"),
        write(json.dumps({"version": 1, "data": {"rows": NESTED}}, indent=1), "b.json"),
    ]
    for source in sources:
        assert accuracies(load(source, columns=PATHS)) == {"a": 1, "b": 0.5}
    whole = {role: f"data.rows.{path}" for role, path in PATHS.items()}
    assert accuracies(load(sources[-1], columns=whole)) == {"a": 1, "b": 0.5}


@pytest.mark.parametrize("second", ["runs.1", "runs.-1", "runs[1]"])
def test_a_number_picks_from_a_list(accuracies, second):
    columns = PATHS | {"agent": f"{second}.by", "answer": f"{second}.out.0"}
    assert accuracies(load(pd.DataFrame(NESTED), columns=columns)) == {"b": 0.5}


def test_a_path_that_leads_nowhere_is_refused_and_a_place_is_the_records(write, refusal):
    path = write(lines([*NESTED, {"q": {"n": 2}, "runs": [{"out": "x"}]}]), "a.jsonl")
    assert "no single column 'runs.who'" in refusal(path, columns=PATHS | {"agent": "runs.who"})
    assert "line 3: the agent is blank" in refusal(path, columns=PATHS)


def test_any_path_into_any_json_loads_or_is_refused(write):
    rng = random.Random(0)
    names = ["id", "model", "answer", "0", "a"]

    def value(depth):
        if depth == 0 or rng.random() < 0.15:
            return rng.choice([None, 1, 0.5, "x", "[", True, [], {}])
        if rng.random() < 0.4:
            return [value(depth - 1) for _ in range(rng.randint(1, 2))]
        return {name: value(depth - 1) for name in rng.sample(names, 4)}

    loaded = 0
    for _ in range(300):
        roles = rng.sample(["item", "agent", "answer"], rng.randint(0, 3))
        columns = {role: ".".join(rng.choices(names, k=rng.randint(1, 3))) for role in roles}
        try:
            loaded += bool(load(write(json.dumps(value(4)), "a.json"), columns=columns).agents)
        except InputError as error:
            assert "\n" not in str(error)
    assert loaded


RECORDS = [{"id": 1, "answer": "x", "label": "x"}, {"id": 2, "answer": "x", "label": "y"}]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        {"model": "m", "id": "run-7", "score": 50, "cost": 9, "log": [{"t": 1}], "all": RECORDS},
        {"model": "m", "details": {"1": RECORDS[0], "2": RECORDS[1], "type": "GEN"}},
        pd.DataFrame(RECORDS).assign(model="m").to_dict(),
    ],
)
def test_an_object_may_hold_the_records(write, accuracies, document, indent):
    table = load(write(json.dumps(document, indent=indent), "a.json"))
    assert (accuracies(table), list(table.items), table.priced) == ({"m": 0.5}, ["1", "2"], False)


def test_lists_that_are_alike_are_joined_and_others_need_a_choice(write, refusal, accuracies):
    path = write(json.dumps({"m": RECORDS, "n": RECORDS[:1]}), "a.json")
    assert accuracies(load(path, columns={"agent": "record_key"})) == {"m": 0.5, "n": 1}
    path = write(json.dumps({"m": [{"id": 1, "score": 1}], "n": [{"id": 1, "cost": 1}]}), "a.json")
    assert "'m', 'n' could each hold the table" in refusal(path)


@pytest.mark.parametrize(
    "columns, expected",
    [
        ([("openai:a", ""), ("openai:b", "")], ["openai:a", "openai:b"]),
        ([("openai:a", "cold"), ("openai:a", "hot")], ["cold", "hot"]),
        ([("openai:a", ""), ("openai:a", "")], ["openai:a/0", "openai:a/1"]),
    ],
)
def test_promptfoo(write, accuracies, columns, expected):
    results = [
        {
            "id": f"uuid-{test}-{column}",
            "testIdx": test,
            "promptIdx": column,
            "provider": {"id": name, "label": label},
            "prompt": {"raw": f"Wording {column} of {test}"},
            "vars": {"topic": test},
            "response": {"output": "x", "tokenUsage": {"prompt": 5, "completion": 1}},
            "success": test >= column,
            "score": 0.5,
            "cost": 0.25 * column + 0.5,
            "latencyMs": 7,
        }
        for test in range(2)
        for column, (name, label) in enumerate(columns)
    ]
    prompts = [{"id": "p", "label": "Wording", "provider": "openai:a"}]
    document = {"evalId": "e", "results": {"prompts": prompts, "results": results}}
    document["config"] = {"prompts": ["Wording"], "tests": [{"vars": {}}]}
    table = load(write(json.dumps(document, indent=2), "out.json"))
    assert accuracies(table) == dict(zip(expected, [1, 0.5], strict=True))
    assert table.cost.ravel().tolist() == [0.5, 0.75] * 2


def test_openai_batch(write, accuracies):
    def result(model, question):
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        usage["prompt_tokens_details"] = {"cached_tokens": 60}
        body = {"model": model, "choices": [{"message": {"content": "x"}}], "usage": usage}
        return {"id": f"req_{model}{question}", "custom_id": question, "response": {"body": body}}

    failed = {"id": "req_9", "custom_id": "q2", "response": None, "error": {"code": "expired"}}
    write(lines([result("a", "q1"), result("a", "q2")]), "batches/one.jsonl")
    write(lines([failed, result("b", "q1")]), "batches/two.jsonl")
    folder = write("id,label\nq1,x\nq2,x\n", "batches/items.csv").parent
    assert accuracies(load(folder)) == {"a": 1, "b": 0.5}
    prices = write("agent,input_price,cached_input_price,output_price\na,2,1,10")
    assert load(folder, agents=prices).cost.ravel() == pytest.approx([240e-6] * 2)  # 80 + 60 + 100.


def test_opencompass(write, accuracies, tmp_path):
    for model, said in (("a", "x"), ("b", "y")):
        for dataset, gold in (("one", "x"), ("two", "y"), ("three", "y")):
            prompt = [{"role": "HUMAN", "prompt": dataset}]
            record = {"origin_prompt": prompt, "prediction": said, "gold": gold}
            write(json.dumps({"0": record}, indent=4), f"predictions/{model}/{dataset}.json")
            record = {"prompt": prompt, "origin_prediction": f"It is {said}", "predictions": said}
            details = {"0": record | {"references": gold, "correct": said == gold}}
            write(
                json.dumps({"accuracy": 50, "details": details}), f"results/{model}/{dataset}.json"
            )
    for folder in ("predictions", "results"):
        table = load(tmp_path / folder)
        assert list(table.items) == ["one/0", "three/0", "two/0"]
        assert accuracies(table) == pytest.approx({"a": 1 / 3, "b": 2 / 3})
    copies = [
        write((tmp_path / f"predictions/{model}/one.json").read_bytes(), f"{model}.json")
        for model in "ab"
    ]
    assert accuracies(load(copies)) == {"a": 1, "b": 0}


def test_opencompass_details_in_a_list(write, accuracies):
    details = [
        {"example_abbr": f"quiz_{n}", "pred": ["x"], "answer": [gold], "correct": [gold == "x"]}
        for n, gold in enumerate("xy")
    ]
    path = write(json.dumps({"accuracy": 50, "details": details}), "results/m/quiz.json")
    assert accuracies(load(path)) == {"m": 0.5}


def test_llmrouterbench(write, accuracies, tmp_path):
    for model, dataset, score in [("a", "d", 1), ("a", "e", 0), ("b", "d", 1), ("b", "e", 1)]:
        record = {"index": 1, "origin_query": dataset, "prediction": "x", "score": score, "cost": 2}
        document = {"model_name": model, "dataset_name": dataset, "cost": 99, "records": [record]}
        write(json.dumps(document, indent=1), f"bench/{dataset}/{model}/run.json")
    table = load(tmp_path / "bench")
    assert (accuracies(table), table.cost.sum()) == ({"a": 0.5, "b": 1}, 8)


def test_routerarena(write, accuracies):
    records = [
        {
            "global_index": f"Quiz_{n}",
            "question": f"Question {n}",
            "llm_selected": "org/m",
            "generated_answer": "C",
            "token_usage": {"input_tokens": 100, "output_tokens": 10},
            "success": True,
            "evaluation_result": {"ground_truth": gold, "score": gold == "C", "inference_cost": 3},
        }
        for n, gold in enumerate("CD")
    ]
    table = load(write(lines(records), "m.jsonl"))
    assert (accuracies(table), table.cost.sum()) == ({"org/m": 0.5}, 6)


def test_mturk(write, refusal):
    header = '"HITId","Reward","WorkerId","Input.text","Answer.kind","Approve","Reject"\n'
    rows = '"h1","$0.05","w1","a, b","cat"\n"h1","$0.05","w2","a, b","dog","x",""\n'
    rows += '"h2","$0.05","w1","two\nlines","cat"\n'
    table = load(write(header + rows))
    assert (list(table.items), table.agents) == (["h1", "h2"], ("w1", "w2"))
    assert [table.vocabulary[code] for code in table.answer[0].ravel()] == ["cat", "dog"]
    assert table.cost.sum() == pytest.approx(0.15)
    two_answers = write(header.replace("Input.", "Answer.") + rows)
    assert "--columns answer=NAME" in refusal(two_answers)
    assert "dog" in load(two_answers, columns={"answer": "Answer.kind"}).vocabulary


@pytest.mark.parametrize("person", [lambda n: n, lambda n: {"id": n, "email": str(n)}])
def test_label_studio(write, person):
    def annotation(by, *choices):
        return {
            "completed_by": person(by),
            "result": [{"value": {"choices": [c]}} for c in choices],
        }

    votes = [
        [annotation(1, "cat"), annotation(2, "dog")],
        [],
        [annotation(1), annotation(2, "cat")],
    ]
    tasks = [
        {"id": n, "data": {"text": f"T{n}"}, "created_at": "2025-01-02", "annotations": given}
        for n, given in enumerate(votes)
    ]
    table = load(write(json.dumps(tasks, indent=1), "export.json"))
    assert (table.agents, list(table.text)) == (("1", "2"), ["T0", "T2"])
    said = [[*table.vocabulary, ""][code] for code in table.answer.ravel()]
    assert said == ["cat", "dog", "", "cat"]
