"""What `contract` returns, and the same in sentences."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import pandas as pd

from jaxdeleg.formatting import amount, percent
from jaxdeleg.incentives.provider import TOLERANCE
from jaxdeleg.messages import counted, quoted
from jaxdeleg.sweeps.intervals import Interval

Verdict = Literal["induced", "routed", "too close", "impossible", "not worth it", "unsolved"]


@dataclass(frozen=True)
class HeldOut:
    """How each split's own rule did on its test items, per item and with 95% intervals.

    Attributes:
        splits: How many splits had a rule. The figures cover only those.
        routed: How many of those rules leave the routes that are about as accurate as the agent.
            Such routes are no options in the figures below.
        holds: The share of them in which the wanted agent is still the provider's best choice. Its
            interval is for other splits of the same table.
        lead: The provider's profit with the wanted agent, less that with its best other option.
        cheating_gain: What the best other option would add to its profit; 0 where the rule holds.
        pay: What the wanted agent is paid.
        premium: That pay less the agent's cost.
    """

    splits: int
    routed: int
    holds: Interval
    lead: Interval
    cheating_gain: Interval
    pay: Interval
    premium: Interval
    accuracy: Interval


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ContractResult:
    """A payment rule from the first seed's non-test items, and a check of the method on all seeds.

    Attributes:
        verdict: "induced" if a rule makes the agent the provider's best choice. "routed" if none
            safely does, but one leaves only routes that lose at most a point of accuracy. Otherwise
            "too close" (there is a rule only without the margin), "impossible" (not even then),
            "not worth it" (a free option is the best buy) or "unsolved" (nothing is proven).
        agent: The name of the wanted agent.
        payments: The pay for "right", "wrong" and "no answer"; None without a rule.
        wanted: The agent's row in `options`.
        rival: The row of the option that tempts the provider most. Without a rule, that of the
            option which costs no more and is hardest to tell from the agent.
        options: Each agent and free option with its outcomes and `cost`, the standard `error` of
            its accuracy less the wanted agent's, the provider's `profit` under the rule, and the
            expected pay of the rule that would induce it (NaN if none can), and whether that rule
            is `routed`. With a rule, the provider's best route follows the agents.
        num_agents: How many rows of `options` are agents.
        route: What the best route does, in words; None if `options` has none.
        same_agent: On how many seeds this agent was the wanted one.
        held_out: How the rules did on test items, or None if no split had a rule.
        without_margin: The same for rules that leave the provider indifferent.
    """

    verdict: Verdict
    agent: str
    payments: Mapping[str, float] | None
    wanted: int
    rival: int | None
    options: pd.DataFrame
    num_agents: int
    route: str | None
    value: float | None
    margin: float
    seeds: tuple[int, ...]
    same_agent: int
    held_out: HeldOut | None
    without_margin: HeldOut | None
    notes: Sequence[str]

    @property
    def honest_price(self) -> float:
        """The wanted agent's mean cost."""
        return float(self.options.cost[self.wanted])

    @property
    def expected_pay(self) -> float | None:
        """What the rule pays for an item, on average."""
        return None if self.payments is None else float(self.options.pay_to_induce[self.wanted])

    @property
    def premium(self) -> float | None:
        """What the rule pays above the honest price."""
        return None if self.expected_pay is None else self.expected_pay - self.honest_price

    def sentences(self) -> list[str]:
        """Returns the finding in plain words."""
        finding = self._obstacle() if self.payments is None else self._rule(self.payments)
        return finding + self._check()

    def as_dict(self) -> dict[str, Any]:
        """Returns plain values for JSON, with None for what is not known."""
        rival = None if self.rival is None else self.options.option[self.rival]
        names = "verdict", "agent", "payments", "expected_pay", "honest_price", "premium"
        found = {name: getattr(self, name) for name in names}
        found |= {"rival": rival, "route": self.route}
        found |= {name: getattr(self, name) for name in ("value", "margin", "seeds", "same_agent")}
        for name in ("held_out", "without_margin"):
            found[name] = getattr(self, name) and asdict(getattr(self, name))
        found["options"] = self.options.to_dict("records")
        return _without_nan(found | {"sentences": self.sentences(), "notes": self.notes})

    def name(self, row: int) -> str:
        """Returns what a sentence calls an option."""
        if row == self.num_agents and self.route is not None:
            return self.route
        name = self.options.option[row]
        return quoted(name) if row < self.num_agents else name

    def _rule(self, payments: Mapping[str, float]) -> list[str]:
        assert self.rival is not None
        own, rival = self.options.loc[self.wanted], self.options.loc[self.rival]
        right, wrong, silent = (amount(pay) if pay else "nothing" for pay in payments.values())
        share = f" ({percent(own.profit / own.cost)})" if own.cost else ""
        lead = own.profit - rival.profit
        more = f"{amount(abs(lead))} an item {'less' if lead > 0 else 'more'}"
        earns = f"would earn the provider {more if abs(lead) > 1e-8 * own.cost else 'just as much'}"
        agent, rival_name = self.name(self.wanted), self._described(self.rival)
        pay = f"pay {right} for a right answer, {wrong} for a wrong one and {silent} for no answer."
        price = (
            f"{agent} is right on {own.right:.1%} of items, so you pay {amount(own.pay_to_induce)} "
            f"an item: {amount(own.profit)}{share} above its honest price of {amount(own.cost)}."
        )
        if self.verdict == "routed":
            lines = [
                f"No rule safely makes the provider use {agent} for every item, as it can route.",
                f"To get its accuracy, less {100 * TOLERANCE:g} point at most, {pay}",
                price,
                f"The best other choice is {rival_name}, which {earns}.",
            ]
        else:
            lines = [f"To get {agent}, {pay}", price]
            lines.append(f"The closest temptation is {rival_name}, which {earns}.")
        if (
            self.rival < self.num_agents
            and math.isclose(own.cost, rival.cost)
            and own.right - rival.right < self.margin * rival.error
        ):
            lines.append("The table cannot tell the two apart, but a swap would save no cost.")
        if self.value is not None:
            kept = amount(self.value * own.right - own.pay_to_induce)
            lines.append(f"At {amount(self.value)} for a right answer, you keep {kept} an item.")
        if own.profit > 0:
            lines.append(
                f"If you may also fine the provider, take up to {amount(own.profit)} off all three "
                "payments: its best choice stays the same."
            )
        return lines

    def _obstacle(self) -> list[str]:
        wanted, own = self._described(self.wanted), self.options.loc[self.wanted]
        if self.verdict == "not worth it":
            worth = f"At {amount(self.value or 0)} for a right answer"
            return [f"{worth}, no agent is worth its pay: {wanted} leaves you more."]
        if self.verdict == "unsolved" or self.rival is None:
            return [f"No rule was found for {wanted}, and none was proven impossible."]
        other, rival = self.options.loc[self.rival], self._described(self.rival)
        gap = own.right - other.right
        squeezed = "pay that rules out the cheaper options makes a dearer one"
        if self.verdict == "impossible":
            why = f"{squeezed} more profitable"
            why = why if gap > 0 else f"{rival} is at least as accurate and costs no more"
            line = f"No payment can induce {wanted}: {why}."
        elif gap <= self.margin * other.error:
            line = (
                f"The table cannot tell {wanted} from {rival}: they are "
                f"{abs(gap) / other.error:.1f} standard errors apart, and the margin is "
                f"{self.margin:g}. More items or a lower margin may give a rule."
            )
        else:
            line = f"No rule induces {wanted} safely: {squeezed} too close to call."
        agents = self.options[: self.num_agents].dropna(subset="pay_to_induce")
        if agents.empty:
            return [line]
        best = agents.right.idxmax()
        aside = ", though the provider may route about as accurately" * bool(agents.routed[best])
        return [
            line,
            f"The most accurate agent that a rule can induce is {self._described(best)}, for "
            f"{amount(agents.pay_to_induce[best])} an item{aside}.",
        ]

    def _check(self) -> list[str]:
        seeds, held, lines = len(self.seeds), self.held_out, []
        if self.same_agent < seeds:
            others = seeds - self.same_agent
            lines.append(f"The choice is close: another option wins in {others} of {seeds} splits.")
        if held is not None:
            if held.splits < seeds:
                verb = "has" if held.splits == 1 else "have"
                lines.append(f"Only {held.splits} of {seeds} splits {verb} a rule.")
            lines.append(
                f"On held-out items{', and routes about as accurate aside' * bool(held.routed)}, "
                "the wanted agent is still the provider's best choice in "
                f"{round(held.holds.mean * held.splits)} of {counted(held.splits, 'split')}"
                f"{' with a rule' * (held.splits < seeds)}."
            )
        return lines

    def _described(self, row: int) -> str:
        option = self.options.loc[row]
        return f"{self.name(row)} ({option.right:.1%} right, cost {amount(option.cost)})"

    def __str__(self) -> str:
        return "\n".join(self.sentences())

    def __repr__(self) -> str:
        return f"ContractResult({self.verdict!r}, agent={self.agent!r}, payments={self.payments})"


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nan(part) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
