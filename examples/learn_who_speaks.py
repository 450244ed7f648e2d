"""Five classifiers learn when to work on a digit and when to speak. Writes who_speaks.png."""

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxdeleg as jd
from jaxdeleg.env import EnvParams, Items
from jaxdeleg.learn import MAPPO
from jaxdeleg.learn.teams import Volunteering
from jaxdeleg.report.style import COLOURS, GREY, styled

COST_WEIGHT = 0.1


def main(seeds=20, updates=300):
    table = jd.load()
    learners = {"mappo": MAPPO(loop=MAPPO.loop.replace(updates=updates))}
    learners["best-single"] = jd.policies.BestSingle()
    result = jd.sweep(table, learners, cost_weights=[COST_WEIGHT], seeds=seeds)
    summary = result.summary().set_index("policy")
    print(summary[["accuracy", "cost", "utility", "gain_low", "gain_high"]].round(3))

    @jax.jit
    def conduct(policy, items, test):
        """Plays the test items again, for the share on which each member worked, and spoke."""
        task = Volunteering(items, EnvParams.of(items, COST_WEIGHT), policy.team)
        floor = jax.vmap(lambda item: task.play(policy.actions, item).floor)(items[test])
        return floor.worked.mean(0), floor.spoken.mean(0)

    gates, items = result.trials["mappo"].policy.policy, Items.of(table)
    gates = jax.tree.map(lambda by_seed_and_weight: by_seed_and_weight[:, 0], gates)
    worked, spoke = np.mean(jax.vmap(conduct, (0, None, 0))(gates, items, result.splits.test), 1)
    for agent, works, speaks in zip(table.agents, worked, spoke, strict=True):
        print(f"{agent} works on {works:.0%} of the test items, and speaks on {speaks:.0%}")
    draw(result, worked, spoke).savefig("who_speaks.png", dpi=110)
    return summary


@styled()
def draw(result, worked, spoke):
    figure = Figure(figsize=(8.6, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    metrics = result.trials["mappo"].metrics
    updates, curves = metrics["updates"][0, 0], metrics["curve"][:, 0]
    left.fill_between(updates, *np.quantile(curves, [0.1, 0.9], 0), fc=COLOURS[0], alpha=0.15)
    left.plot(updates, curves.mean(0), "o-", c=COLOURS[0], label="The team, and 80% of seeds")
    alone = result.utility("best-single", "validation").mean()
    left.axhline(alone, c=GREY, ls="--", label="The best single agent")
    left.set(xlabel="Updates", ylabel="Utility on validation items")
    left.legend()
    right.barh(result.table.agents, spoke, color=COLOURS[0], label="Works and speaks")
    right.barh(result.table.agents, worked - spoke, left=spoke, color=GREY, label="Keeps silent")
    right.set(xlabel="Share of test items", xlim=(0, 1))
    right.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
    return figure


if __name__ == "__main__":
    main()
