"""From a table of your own answers to a saved policy and a live decision."""

import tempfile

import numpy as np
import pandas as pd

import jaxdeleg as jd
from jaxdeleg.serve import save_policy

# Stand-ins for your models: each one's accuracy, and its price for a call.
MODELS = {"small-a": (0.80, 0.001), "small-b": (0.78, 0.001), "large": (0.90, 0.02)}
TOPICS = ["billing", "delivery", "returns", "other"]
random = np.random.default_rng(0)


def call_model(model, topic):
    wrong = [other for other in TOPICS if other != topic]
    return topic if random.random() < MODELS[model][0] else wrong[random.integers(3)]


# 1. A row for each answer. A path to a CSV file or to evaluation logs works as well.
rows = [
    {"item": item, "agent": model, "answer": call_model(model, topic), "label": topic}
    for item, topic in enumerate(TOPICS * 1000)
    for model in MODELS
]
table = jd.load(pd.DataFrame(rows), agents={model: price for model, (_, price) in MODELS.items()})

# 2. Fit and check. Leave out the list of policies to try them all, DQN included.
result = jd.sweep(table, ["planner"], cost_weights=[0.02, 0.1], seeds=10)
savings = result.savings(baseline="large")
print(savings)

# 3. Save the recommendation, and load it where it is to run.
with tempfile.TemporaryDirectory() as folder:
    save_policy(savings, folder)
    policy = jd.load_policy(folder)

# 4. Decide a new item. Only the models that the policy wants are called.
decision = policy.decide(ask=lambda model: call_model(model, "returns"))
print(f"Answer: {decision.answer}, with probability {decision.probability:.2f}")
print(f"Asked {', '.join(decision.asked)} for {decision.spend:g}")
