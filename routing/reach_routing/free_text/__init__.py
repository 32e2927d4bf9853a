"""From a sentence to a plan: `requests` checks what the matcher or a model (`prompts`) proposes.

The matcher, which needs the extra `text`, is `classifier`:

1. `wording` gathers what the fleet says about each capability, and what operators have taught.
2. `likeness` compares the request with those texts, by the encoder's vectors and by `ngrams`.
3. `regression` turns that into each capability's odds, against the others and "none of these".
   `grouping` keeps its fit small.
4. `refusal` sets the bar that the odds must pass, from the fleet's size and how varied its examples are.

`negation` then holds back a request that says not to do the thing.
"""
