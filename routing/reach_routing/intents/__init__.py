"""From a sentence to a plan. All but `requests`, `prompts`, `wording` and `scoring` need the extra `text`."""
