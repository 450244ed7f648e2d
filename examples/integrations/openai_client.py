"""Answers a question with a saved policy, through any OpenAI-compatible server.

    pip install openai
    python openai_client.py out/policy "Which team should handle: ..." --base-url URL

The policy's agents must be named as the server names its models, and the key is read from
OPENAI_API_KEY. Prompt and measure confidence exactly as you did to make the table.
"""

import argparse
import asyncio
import math

from openai import AsyncOpenAI

import jaxdeleg as jd
from jaxdeleg.serve import Reply


async def answer(policy, client, question, *, timeout=30.0, logprobs=False):
    """Returns the policy's decision. With `logprobs`, a reply's probability is its confidence."""

    async def ask(model):
        completion = await client.chat.completions.create(
            model=model,
            messages=[{"role": "user", "content": question}],
            **({"logprobs": True} if logprobs else {}),
        )
        choice = completion.choices[0]
        tokens = choice.logprobs and choice.logprobs.content
        confidence = math.exp(sum(token.logprob for token in tokens)) if tokens else None
        return Reply(choice.message.content, confidence)

    return await policy.adecide(ask, timeout=timeout)


async def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("policy", help="the folder of a saved policy")
    parser.add_argument("question")
    parser.add_argument("--base-url", required=True, help="the server's address, ending in /v1")
    parser.add_argument("--timeout", type=float, default=30.0, help="seconds for each call")
    parser.add_argument("--logprobs", action="store_true", help="if the table has confidences")
    options = parser.parse_args()

    policy = jd.load_policy(options.policy)
    # The policy goes on with another model, which beats retrying one that is down.
    async with AsyncOpenAI(base_url=options.base_url, max_retries=0) as client:
        decision = await answer(
            policy, client, options.question, timeout=options.timeout, logprobs=options.logprobs
        )
    print(f"Answer: {decision.answer!r}, with probability {decision.probability:.2f}")
    print(f"Asked {', '.join(decision.asked) or 'nobody'} for {decision.spend:g}")


if __name__ == "__main__":
    asyncio.run(main())
