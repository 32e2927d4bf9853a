retry_policy: {max_retries: 1, backoff_base_ms: 200}
# One agent speaks to every supplier, so two that are down should not open its breaker.
circuit_breaker: {failure_threshold: 20}
workflows:
  quotes:
    description: The best price, from at least eight suppliers
    steps:
      - &quotes
        id: quotes
        capability: supplier.quote
        for_each: params.suppliers
        inputs: {supplier: item, sku: params.sku}
        min_success: 8
      - &best
        id: best
        capability: quote.compare
        depends_on: [quotes]
        inputs:
          quotes: steps.quotes.filter(quote, quote != null)
        require: result.price < 1000
  every-quote:
    description: The same, from all ten
    steps:
      - {<<: *quotes, min_success: 10}
      - *best
