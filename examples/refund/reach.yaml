handover: {expires_ms: 1209600000}  # two weeks
workflows:
  refund:
    steps:
      - id: risk
        capability: refund.risk
        require: result.score < 0.8
      - id: pay
        capability: payment.refund
        depends_on: [risk]
        approval: true
      - id: tell
        capability: customer.tell
        depends_on: [pay]
        inputs: {order: params.order, refunded: steps.pay.refunded}
