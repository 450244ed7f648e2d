"""What to pay a provider who could swap in a cheaper model, and what a safety margin buys."""

import numpy as np
from matplotlib.figure import Figure

import jaxdeleg as jd
from jaxdeleg.report.style import COLOURS, GREY, styled


@styled()
def main(margins=(0, 0.5, 1, 2, 3, 4), seeds=20):
    table = jd.load()
    result = jd.contract(table, seeds=seeds)
    print(result)

    figure = Figure(figsize=(10, 3.6), layout="constrained")
    choice, safety, price = figure.subplots(1, 3, width_ratios=[1.5, 1, 1])
    options, bonus = result.options, result.payments["right"]
    wanted, bonuses = options.loc[result.wanted], np.array([0, 1.3 * bonus])
    for (_, agent), colour in zip(options[:-2].iterrows(), COLOURS, strict=False):
        gain = bonuses * (agent.right - wanted.right) - (agent.cost - wanted.cost)
        choice.plot(bonuses / wanted.cost, gain / wanted.cost, c=colour, label=agent.option)
    choice.axvline(bonus / wanted.cost, c=GREY, ls="--", label="the rule")
    choice.set_title("The provider's gain from a swap, in honest prices", loc="left")
    choice.set_xlabel("Pay for a right answer, in honest prices")
    choice.legend(loc="lower left")

    checks = [jd.contract(table, margin=margin, seeds=seeds).held_out for margin in margins]
    for axes, title, found, unit in [
        (safety, "Held-out splits that hold, %", [each.holds for each in checks], 0.01),
        (price, "Held-out pay, in honest prices", [each.pay for each in checks], wanted.cost),
    ]:
        low, mean, high = np.array([(each.low, each.mean, each.high) for each in found]).T / unit
        axes.fill_between(margins, low, high, fc=COLOURS[0], alpha=0.15)
        axes.plot(margins, mean, "o-", c=COLOURS[0], ms=4)
        axes.set(xlabel="Margin, in standard errors", ylim=(0, None))
        axes.set_title(title, loc="left")
    figure.savefig("pay_a_provider.png", dpi=100)
    print("Wrote pay_a_provider.png")


if __name__ == "__main__":
    main()
