"""Buys advice for a person who may ignore it, on the built-in table of handwritten digits.

The naive Bayes classifier stands for the person, who takes advice four times in ten. One adviser
knows that. The other plans as if advice were always taken, so it buys and interrupts too often.
"""

import jaxdeleg as jd
from jaxdeleg.oversight import AdvisedPerson

PICTURE = "advise_a_person.png"


def main(seeds=20, cost_weights=(0.01, 0.05, 0.1, 0.15, 0.2, 0.3)):
    table = jd.load()
    person = AdvisedPerson(table.agents.index("naive-bayes"), adherence=0.4, advice_cost=0.05)
    advisers = {
        "knows the adherence": person.replace(assumed=0.4),
        "expects obedience": person.replace(assumed=1.0),
    }
    result = jd.simulate(advisers, table, cost_weights=cost_weights, seeds=seeds)
    for row in result.summary().itertuples():
        print(
            f"Cost weight {row.cost_weight:<5g} {row.policy:<19}  buys on {row.asks:4.0%}, "
            f"speaks on {row.advice_rate:5.1%}, gains {100 * row.gain:+.1f} points "
            f"({100 * row.gain_low:+.1f} to {100 * row.gain_high:+.1f})"
        )
    jd.plot(result, "gain", "accuracy", "advice_rate").savefig(PICTURE)
    print(f"Wrote {PICTURE}")
    return result


if __name__ == "__main__":
    main()
